if(NOT TARGET doctor)
  return()
endif()

foreach(suite findings resolution input environments commands)
  add_test(NAME doctor.${suite} COMMAND Python3::Interpreter -B -m unittest -v test_${suite}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(doctor.${suite} PROPERTIES TIMEOUT 600
                       ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR}")
endforeach()

if(NOT TARGET fuzzers)
  return()
endif()
set(readers archive.c cache.c constants.c damage.c image.c python.c store.c symbols.c)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/tools/doctor/)
add_executable(fuzz_doctor fuzz.c ${readers})
target_compile_options(fuzz_doctor PRIVATE -fno-strict-aliasing -fsanitize=fuzzer-no-link)
target_link_options(fuzz_doctor PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz_doctor PRIVATE doctor_libraries)
set_target_properties(fuzz_doctor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ../fuzz)
add_custom_command(TARGET fuzz_doctor POST_BUILD COMMAND Python3::Interpreter -B
                   ${CMAKE_CURRENT_SOURCE_DIR}/seeds.py ${CMAKE_CURRENT_BINARY_DIR}/seeds)
add_dependencies(fuzzers fuzz_doctor)
add_test(NAME fuzz.doctor COMMAND sh -c
         "rm -rf corpus && mkdir corpus && \"$0\" -seed=1 -runs=20000 -verbosity=0 corpus seeds"
         $<TARGET_FILE:fuzz_doctor>)
set_tests_properties(fuzz.doctor PROPERTIES TIMEOUT 300 LABELS fuzz)
