# It declares what it uses of the driver, and is handed the loaded one: building needs no CUDA.
add_ferrule_module(cuda contexts.c driver.c exports.c imports.c mappings.c module.c)
target_link_libraries(module_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
