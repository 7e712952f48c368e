cmake_minimum_required(VERSION 3.18)
project(Extension C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Ferrule REQUIRED)

python_add_library(extension MODULE extension.c)
target_link_libraries(extension PRIVATE Ferrule::ucp)
install(TARGETS extension LIBRARY DESTINATION .)
