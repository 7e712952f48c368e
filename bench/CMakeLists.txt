# The one binary that compare.py runs on both libraries. LD_LIBRARY_PATH chooses between them.
file(GLOB sources CONFIGURE_DEPENDS client/*.c ${PROJECT_SOURCE_DIR}/tools/perf/*.c)
list(FILTER sources EXCLUDE REGEX "/perf/(perf|plan|plot|sweep)\\.c$")
add_executable(bench_client ${sources})
target_include_directories(bench_client PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(bench_client PRIVATE ucp Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(bench_client PROPERTIES SKIP_BUILD_RPATH ON)

# What Ferrule's puts and gets over libfabric are compared with. LD_LIBRARY_PATH may choose another.
if(TARGET module_ofi)
  add_executable(bench_plain_fabric plain_fabric.c)
  target_include_directories(bench_plain_fabric SYSTEM PRIVATE ${FABRIC_INCLUDE_DIR})
  target_link_libraries(bench_plain_fabric PRIVATE ${FABRIC_LIBRARY})
  set_target_properties(bench_plain_fabric PROPERTIES SKIP_BUILD_RPATH ON)
endif()
