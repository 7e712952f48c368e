# The tests use the machine's CUDA driver if it has a device, and otherwise this stand-in.
add_library(fake_cuda SHARED fake_contexts.c fake_mapped.c fake_memory.c fake_streams.c)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                             ${PROJECT_SOURCE_DIR}/modules)
target_compile_options(fake_cuda PRIVATE -fno-strict-aliasing)
target_link_libraries(fake_cuda PRIVATE Threads::Threads)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

add_library(cuda_support STATIC gpu.c)
target_include_directories(cuda_support PUBLIC $<TARGET_PROPERTY:fake_cuda,INCLUDE_DIRECTORIES>)
target_compile_definitions(cuda_support PUBLIC FAKE_DRIVER="$<TARGET_FILE:fake_cuda>")
target_link_libraries(cuda_support PUBLIC harness ${CMAKE_DL_LIBS})
add_dependencies(cuda_support fake_cuda module_cuda)

# Each runs once for each variant, as the ctest entry cuda.PROGRAM.VARIANT.
function(add_cuda_program program)
  add_executable(cuda_${program} ${program}.c)
  target_link_libraries(cuda_${program} PRIVATE cuda_support)
  foreach(variant ${ARGN})
    add_test(NAME cuda.${program}.${variant} COMMAND cuda_${program} ${variant})
    set_tests_properties(cuda.${program}.${variant} PROPERTIES
                         SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2 LABELS cuda)
  endforeach()
endfunction()

set(variants self shm shm-copy tcp tcp6 ${fabric_variants})
add_cuda_program(messages ${variants})
add_cuda_program(remote ${variants})
add_cuda_program(endings ${variants})
add_cuda_program(unused shm tcp ${fabric_variants})
add_cuda_program(sharing shm shm-copy tcp)
add_cuda_program(mapped shm shm-copy tcp)
add_cuda_program(direct shm tcp)
add_cuda_program(direct_endings shm tcp)
add_cuda_program(detection self)
target_sources(cuda_detection PRIVATE ${PROJECT_SOURCE_DIR}/src/base/loads.c)

function(add_cuda_script name)
  add_test(NAME cuda.${name} COMMAND Python3::Interpreter -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(cuda.${name} PROPERTIES TIMEOUT 300 LABELS cuda ENVIRONMENT
                       "BUILD_DIR=${PROJECT_BINARY_DIR};FAKE_DRIVER=$<TARGET_FILE:fake_cuda>")
endfunction()

add_cuda_script(command)
if(NOT FERRULE_SANITIZE) # Python cannot load a sanitized library
  add_cuda_script(local_open)
endif()

find_path(CUDA_HEADER_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
add_executable(cuda_declarations declarations.c)
target_include_directories(cuda_declarations PRIVATE
                           $<TARGET_PROPERTY:fake_cuda,INCLUDE_DIRECTORIES>)
if(CUDA_HEADER_DIR)
  target_include_directories(cuda_declarations SYSTEM PRIVATE ${CUDA_HEADER_DIR})
endif()
add_test(NAME cuda.declarations COMMAND cuda_declarations)
set_tests_properties(cuda.declarations PROPERTIES SKIP_RETURN_CODE 77 LABELS cuda)
