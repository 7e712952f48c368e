# Each faulty module has a folder of its own, for FERRULE_MODULE_DIR to name.
add_library(vanished SHARED vanished.c)
foreach(fault STALE UNSTAMPED NEEDY UNDERLINKED ENTRYLESS RUDE SLOW)
  string(TOLOWER ${fault} name)
  add_library(faulty_${name} MODULE faulty.c)
  target_include_directories(faulty_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                    ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(faulty_${name} PRIVATE ${fault} FERRULE_VERSION="${PROJECT_VERSION}")
  set_target_properties(faulty_${name} PROPERTIES PREFIX "" OUTPUT_NAME ferrule_ofi
                        SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${name})
  list(APPEND faulty_modules faulty_${name})
endforeach()
target_link_libraries(faulty_needy PRIVATE vanished)

# The slow module needs one copy of this library, and the program opens the other.
add_library(handlers SHARED handlers.c)
add_library(programs_handlers MODULE handlers.c)
set_target_properties(handlers programs_handlers PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(faulty_slow PRIVATE handlers)
set_target_properties(faulty_slow PROPERTIES SKIP_BUILD_RPATH OFF)
add_dependencies(faulty_slow programs_handlers)

function(add_module_test program)
  add_executable(modules_${program} ${program}.c surroundings.c)
  target_compile_definitions(modules_${program} PRIVATE FAULTY="${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(modules_${program} PRIVATE harness ${CMAKE_DL_LIBS})
  add_dependencies(modules_${program} ${faulty_modules})
  add_test(NAME modules.${program} COMMAND modules_${program} shm)
  set_tests_properties(modules.${program} PROPERTIES
                       SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2 ENVIRONMENT FI_PROVIDER=tcp)
endfunction()

add_module_test(loader)
add_module_test(threads)
if(TARGET module_ofi)
  add_module_test(fabric)
  target_include_directories(modules_fabric PRIVATE ${PROJECT_SOURCE_DIR}/src)
  add_module_test(rails)
  add_library(mock_provider OBJECT mock.c mock_rdma.c topology.c)
  target_include_directories(mock_provider SYSTEM PUBLIC ${FABRIC_INCLUDE_DIR})
  target_link_libraries(mock_provider PUBLIC harness)
  foreach(program accesses cards efa_rules gpus long_transfers slow_paths small_sends)
    add_module_test(${program})
    target_link_libraries(modules_${program} PRIVATE mock_provider)
    set_target_properties(modules_${program} PROPERTIES ENABLE_EXPORTS ON)
  endforeach()
  target_link_libraries(modules_gpus PRIVATE cuda_support)
  target_include_directories(modules_gpus PRIVATE ../cuda)
  target_compile_definitions(modules_threads PRIVATE HAVE_FABRIC)
endif()

add_test(NAME modules.linking
         COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_linking.py
                 ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR}/modules)
