set(foreign_folder ${CMAKE_CURRENT_BINARY_DIR}/foreign)
foreach(name ucp ucs uct ucm ucs_signal)
  add_library(foreign_${name} SHARED foreign.c)
  target_include_directories(foreign_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(foreign_${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${foreign_folder})
endforeach()

add_library(unrelated SHARED unrelated.c)
set_target_properties(unrelated PROPERTIES SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${foreign_folder})

add_executable(probe probe.c)
target_link_options(probe PRIVATE LINKER:--disable-new-dtags,--no-as-needed)
target_link_libraries(probe PRIVATE foreign_ucp foreign_ucs foreign_uct foreign_ucm
                                    foreign_ucs_signal ${CMAKE_DL_LIBS})

# test_renamed.py builds these itself. This target only tells clang-tidy how to read them.
add_library(wheel_parts OBJECT EXCLUDE_FROM_ALL bundled.c daemon.c forker.c wheel_part.c)
target_link_libraries(wheel_parts PRIVATE ucp)

set(suites command info run)
# A sanitized library cannot be preloaded into a shell or a launcher.
if(NOT FERRULE_SANITIZE)
  list(APPEND suites programs launchers renamed scripts)
endif()

foreach(suite ${suites})
  add_test(NAME tools_${suite} COMMAND Python3::Interpreter -B -m unittest -v test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(tools_${suite} PROPERTIES TIMEOUT 600 ENVIRONMENT
    "BUILD_DIR=${PROJECT_BINARY_DIR};CMAKE=${CMAKE_COMMAND};PROJECT_VERSION=${PROJECT_VERSION}")
  set_property(TEST tools_${suite} APPEND PROPERTY ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()
