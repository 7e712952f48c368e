add_executable(inspect_actor actor.c)
target_link_libraries(inspect_actor PRIVATE ucp Threads::Threads)

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(TRANSFORM suites REPLACE "^test_(.*)\\.py$" "\\1")
foreach(suite ${suites})
  add_test(NAME inspect_${suite} COMMAND Python3::Interpreter -B -m unittest -v test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(inspect_${suite} PROPERTIES TIMEOUT 300 ENVIRONMENT
    "BUILD_DIR=${PROJECT_BINARY_DIR};SANITIZE=${FERRULE_SANITIZE}")
endforeach()
