# Preloaded to damage a message, which shows that --verify notices.
add_library(perf_saboteur MODULE saboteur.c)
target_include_directories(perf_saboteur PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(perf_saboteur PRIVATE -fno-sanitize=all)
target_link_options(perf_saboteur PRIVATE -fno-sanitize=all)
target_link_libraries(perf_saboteur PRIVATE ${CMAKE_DL_LIBS})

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
