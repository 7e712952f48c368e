cmake_minimum_required(VERSION 3.18)
project(Ferrule VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "A small, fast library with UCX's UCP interface")

option(FERRULE_TESTS "Build the tests, if their dependencies are present" ON)
option(FERRULE_WERROR "Treat warnings as errors" OFF)
option(FERRULE_PORTABLE "Record no folder of this machine in what is installed" OFF)
set(FERRULE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
if(FERRULE_WERROR)
  add_compile_options(-Werror)
endif()
if(FERRULE_SANITIZE)
  add_compile_options(-fsanitize=${FERRULE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${FERRULE_SANITIZE})
endif()

# The libraries have a folder of their own, so that installing Ferrule never shadows a machine's
# UCX. The build tree has the same shape as the installed one, and both can be moved.
set(FERRULE_LIBDIR lib/ferrule)
set(FERRULE_INCLUDEDIR include/ferrule)
set(FERRULE_UCX_PREFIX ${FERRULE_LIBDIR}/prefix)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

if(SKBUILD) # see cmake/Wheel.cmake
  set(FERRULE_NAMELINK NAMELINK_SKIP)
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_subdirectory(src)
add_subdirectory(src/companions)
add_subdirectory(modules)
add_subdirectory(tools)
include(cmake/Package.cmake)
include(cmake/UcxPrefix.cmake)
if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()

add_subdirectory(packaging)
add_subdirectory(bench)
include(cmake/Debian.cmake)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
add_subdirectory(examples)
