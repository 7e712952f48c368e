# It binds to an MPI library as it runs, so building it needs none.
add_ferrule_module(mpi binding.c mpi.c ${PROJECT_SOURCE_DIR}/src/base/signals.c
                   ${PROJECT_SOURCE_DIR}/src/base/launcher.c)
target_link_libraries(module_mpi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
