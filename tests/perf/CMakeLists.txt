# Preloaded to make the library misbehave, which shows that --verify and --check notice.
foreach(name saboteur check_saboteur)
  add_library(perf_${name} MODULE ${name}.c)
  target_include_directories(perf_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(perf_${name} PRIVATE -fno-sanitize=all)
  target_link_options(perf_${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(perf_${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

function(add_perf_test name)
  add_test(NAME perf_${name}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_perf.py
                   --command $<TARGET_FILE:ferrule> perf --saboteur $<TARGET_FILE:perf_saboteur>
                   --cases ${ARGN})
  set_tests_properties(perf_${name} PROPERTIES TIMEOUT 300)
endfunction()

add_perf_test(tool Output Batches Mistakes Server Sweeps)
add_perf_test(tags Tags)

add_test(NAME perf_demo COMMAND ${PROJECT_SOURCE_DIR}/scripts/demo.sh ${PROJECT_BINARY_DIR} 100)
set_tests_properties(perf_demo PROPERTIES TIMEOUT 300)
add_perf_test(others ActiveMessages Streams RemoteMemory)

function(add_check_test name)
  add_test(NAME perf_check_${name}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_check.py
                   --command $<TARGET_FILE:ferrule> --saboteur $<TARGET_FILE:perf_check_saboteur>
                   --driver $<TARGET_FILE:fake_cuda> --cases ${ARGN})
  set_tests_properties(perf_check_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2)
endfunction()

add_check_test(host Report TwoHosts Faults)
add_check_test(cuda Cuda)
set_tests_properties(perf_check_cuda PROPERTIES LABELS cuda)
if(TARGET module_ofi)
  add_check_test(fabric Fabric)
endif()
