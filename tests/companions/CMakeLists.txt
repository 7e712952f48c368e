foreach(name classes options page_tables pools utilities values)
  add_executable(companions_${name} ${name}.c support.c)
  target_include_directories(companions_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(companions_${name} PRIVATE ucs ucm cmocka ${CMAKE_DL_LIBS})
  add_test(NAME companions_${name} COMMAND companions_${name})
  set_tests_properties(companions_${name} PROPERTIES TIMEOUT 120)
endforeach()

# The arrangement in which Open MPI crashes: a plug-in whose dependency has planted hooks. The
# quiet pair never tells libucm, and shows that the test can see a library go.
function(add_plugin name announce)
  add_library(${name}_hooks SHARED fixtures/hooks.c)
  target_compile_definitions(${name}_hooks PRIVATE ANNOUNCE=${announce})
  target_link_libraries(${name}_hooks PRIVATE ucm)
  add_library(${name} MODULE fixtures/plugin.c)
  target_link_libraries(${name} PRIVATE ${name}_hooks)
  set_target_properties(${name} ${name}_hooks PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_plugin(announcing_plugin true)
add_plugin(quiet_plugin false)
add_executable(companions_pinning pinning.c)
target_compile_definitions(companions_pinning PRIVATE
  ANNOUNCING_PLUGIN="$<TARGET_FILE:announcing_plugin>" QUIET_PLUGIN="$<TARGET_FILE:quiet_plugin>")
target_link_libraries(companions_pinning PRIVATE cmocka ${CMAKE_DL_LIBS})
add_dependencies(companions_pinning announcing_plugin quiet_plugin)
add_test(NAME companions_pinning COMMAND companions_pinning)

add_executable(companions_caller fixtures/caller.c)
target_include_directories(companions_caller PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(companions_caller PRIVATE ${CMAKE_DL_LIBS})

foreach(name linkage refusals)
  add_test(NAME companions_${name}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_property(TEST companions_${name} PROPERTY ENVIRONMENT
    "LIBDIR=$<TARGET_FILE_DIR:ucs>" "CALLER=$<TARGET_FILE:companions_caller>"
    "CC=${CMAKE_C_COMPILER}" "SANITIZE=${FERRULE_SANITIZE}")
endforeach()

set_tests_properties(companions_pinning companions_linkage companions_refusals PROPERTIES TIMEOUT 120)
