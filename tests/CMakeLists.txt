find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
find_package(Python3 COMPONENTS Interpreter)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY OR NOT Python3_FOUND)
  message(STATUS "Leaving out the tests: they need cmocka and Python 3 (run `make deps`)")
  return()
endif()

add_library(cmocka INTERFACE)
target_include_directories(cmocka SYSTEM INTERFACE ${CMOCKA_INCLUDE_DIR})
target_link_libraries(cmocka INTERFACE ${CMOCKA_LIBRARY})

if(TARGET module_ofi)
  set(fabric_variants ofi ofi-strict)
endif()

foreach(suite abi harness behaviour bootstrap companions cuda faults fuzz doctor inspect install layers
              modules perf resilience settings soak speed tools)
  add_subdirectory(${suite})
endforeach()
