# libFuzzer targets, for clang builds with sanitizers. Each writes its own seeds, and the ctest
# entry fuzz.TARGET mutates them briefly. scripts/fuzz.sh runs them for longer.
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR NOT FERRULE_SANITIZE MATCHES "address")
  return()
endif()

get_target_property(engine_sources ucp SOURCES)
add_library(fuzz_engine OBJECT ${engine_sources})
target_include_directories(fuzz_engine PUBLIC $<TARGET_PROPERTY:ucp,INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzz_engine PRIVATE $<TARGET_PROPERTY:ucp,COMPILE_DEFINITIONS>)
target_compile_options(fuzz_engine PUBLIC -fno-strict-aliasing PRIVATE -fsanitize=fuzzer-no-link)

add_library(fuzz_support OBJECT input.c line.c peer.c sandbox.c script.c victim.c)
target_link_libraries(fuzz_support PUBLIC fuzz_engine Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(fuzz_support PUBLIC -fsanitize=fuzzer -no-pie) # so that inputs can name memory
foreach(function clock_gettime fr_log_configure fr_random malloc process_vm_readv process_vm_writev)
  target_link_options(fuzz_support PUBLIC LINKER:--wrap=${function}) # see sandbox.c
endforeach()

get_target_property(inspection_sources inspection SOURCES)
list(FILTER inspection_sources INCLUDE REGEX /inspect/)
add_library(fuzz_inspection STATIC ${inspection_sources})
target_compile_options(fuzz_inspection PRIVATE -fsanitize=fuzzer-no-link)
target_link_libraries(fuzz_inspection PUBLIC inspection) # for its options and the common parts

add_custom_target(fuzzers)
foreach(target address board frames greeting key resume ring settings stream)
  add_executable(fuzz_${target} ${target}.c $<TARGET_OBJECTS:fuzz_engine>)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_support)
  add_dependencies(fuzzers fuzz_${target})
  add_test(NAME fuzz.${target} COMMAND fuzz_${target} -seed=1 -runs=2000 -timeout=60
                                       --seeds=${target}.seeds -verbosity=0)
  set_tests_properties(fuzz.${target} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS fuzz)
endforeach()
target_link_libraries(fuzz_board PRIVATE fuzz_inspection)
