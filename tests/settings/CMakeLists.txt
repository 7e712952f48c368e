add_executable(settings_probe probe.c)
target_link_libraries(settings_probe PRIVATE ucp)

add_test(NAME settings COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_settings.py
                               $<TARGET_FILE:settings_probe>)

# The public interface shows a value only as it was typed, so what it means is tested directly.
file(GLOB settings_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/base/settings/*.c)
add_executable(test_settings_values test_values.c ${settings_sources}
                                    ${PROJECT_SOURCE_DIR}/src/base/log.c)
target_include_directories(test_settings_values PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                        ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_settings_values PRIVATE cmocka Threads::Threads ${CMAKE_DL_LIBS})
add_test(NAME settings_values COMMAND test_settings_values)

set(reference Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/reference.py
              $<TARGET_FILE:settings_probe> ${PROJECT_SOURCE_DIR}/docs/settings.md)
add_test(NAME settings_reference COMMAND ${reference})
add_custom_target(settings-reference COMMAND ${reference} --write DEPENDS settings_probe)

set_tests_properties(settings settings_values settings_reference PROPERTIES TIMEOUT 120)
