add_executable(bootstrap_rank rank.c)
target_link_libraries(bootstrap_rank PRIVATE ucp Threads::Threads ${CMAKE_DL_LIBS})

# Built as a user would build one: with the public headers, and linked to nothing.
function(add_bootstrap_plugin name)
  add_library(bootstrap_${name} MODULE plugin.c)
  set_target_properties(bootstrap_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(bootstrap_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(bootstrap_${name} PRIVATE ${ARGN})
  add_dependencies(bootstrap_rank bootstrap_${name})
endfunction()

add_bootstrap_plugin(plugin INTERFACE=FERRULE_BOOTSTRAP_INTERFACE)
add_bootstrap_plugin(later_plugin [[INTERFACE="bootstrap 2"]])

add_library(bootstrap_strange_mpi MODULE strange_mpi.c)
set_target_properties(bootstrap_strange_mpi PROPERTIES PREFIX "" OUTPUT_NAME strange_mpi
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(bootstrap_rank bootstrap_strange_mpi)

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPEN_MPI_FOUND)
  add_executable(bootstrap_mpi_program mpi_program.c)
  target_link_libraries(bootstrap_mpi_program PRIVATE ucp PkgConfig::OPEN_MPI)
endif()

foreach(suite choice tcp launchers)
  add_test(NAME bootstrap_${suite} COMMAND Python3::Interpreter -B test_${suite}.py -v
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(bootstrap_${suite} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 PROCESSORS 2
                       ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};SANITIZE=${FERRULE_SANITIZE}")
endforeach()
