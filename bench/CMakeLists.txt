# The one binary that compare.py runs on both libraries. LD_LIBRARY_PATH chooses between them.
file(GLOB perf_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/perf/*.c)
add_executable(bench_client client.c ${perf_sources})
target_include_directories(bench_client PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(bench_client PRIVATE ucp Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(bench_client PROPERTIES SKIP_BUILD_RPATH ON)
