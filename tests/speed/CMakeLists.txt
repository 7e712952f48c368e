# The limits are for an optimised build, and the counting is x86-64's.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_BUILD_TYPE STREQUAL Release
   AND CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT FERRULE_SANITIZE)
  add_executable(speed_instructions instructions.c ../harness/stepper.c)
  target_include_directories(speed_instructions PRIVATE ../harness)
  target_link_libraries(speed_instructions PRIVATE ucp cmocka)
  add_test(NAME speed.instructions COMMAND speed_instructions)
  set_tests_properties(speed.instructions PROPERTIES TIMEOUT 120)
endif()

if(NOT FERRULE_SANITIZE) # which has its own heap, and much of it
  add_test(NAME speed.bench
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_bench.py
                   ${PROJECT_BINARY_DIR})
  set_tests_properties(speed.bench PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 RUN_SERIAL ON)
endif()
