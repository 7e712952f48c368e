find_path(FABRIC_INCLUDE_DIR rdma/fabric.h)
find_library(FABRIC_LIBRARY fabric)
if(NOT FABRIC_INCLUDE_DIR OR NOT FABRIC_LIBRARY)
  message(STATUS "Leaving out the ofi module, for RDMA: it needs libfabric (libfabric-dev)")
  return()
endif()

add_ferrule_module(ofi module.c start.c provider.c endpoint.c queues.c memory.c access.c)
target_include_directories(module_ofi SYSTEM PRIVATE ${FABRIC_INCLUDE_DIR})
target_link_libraries(module_ofi PRIVATE ${FABRIC_LIBRARY})
target_link_options(module_ofi PRIVATE LINKER:-z,initfirst) # see start.c
# The machine's own libfabric is wanted, not the one that this was built against.
set_target_properties(module_ofi PROPERTIES SKIP_BUILD_RPATH ON)
