# Each program runs once for each variant, as the ctest entry behaviour.PROGRAM.VARIANT.
# To run some tests by hand: tests/behaviour/behaviour_PROGRAM VARIANT 'GLOB'
set(variants self shm shm-copy tcp tcp6 tcp-cut ${fabric_variants})
set(programs tags matching datatypes requests callbacks endpoints closing threads interface
             active_messages streams memory bulk atomics listeners wakeup clients interleavings
             delivery buffering batches lists one_sided board)

function(add_behaviour program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "VARIANTS;PROPERTIES")
  add_executable(behaviour_${program} ${program}.c)
  target_link_libraries(behaviour_${program} PRIVATE cutter harness)
  foreach(variant ${arg_VARIANTS})
    add_test(NAME behaviour.${program}.${variant} COMMAND behaviour_${program} ${variant})
    set_tests_properties(behaviour.${program}.${variant} PROPERTIES
                         SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2 ${arg_PROPERTIES})
  endforeach()
endfunction()

foreach(program ${programs})
  add_behaviour(${program} VARIANTS ${variants} PROPERTIES LABELS behaviour)
endforeach()
add_behaviour(conversations VARIANTS shm shm-copy tcp tcp-cut ${fabric_variants}
              PROPERTIES LABELS behaviour)
foreach(program crowds pauses)
  add_behaviour(${program} VARIANTS shm shm-copy tcp tcp-cut PROPERTIES LABELS behaviour)
endforeach()

# Its single steps are x86-64's, and would cut into a sanitizer's own code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT FERRULE_SANITIZE)
  add_behaviour(races VARIANTS self PROPERTIES LABELS behaviour)
  target_sources(behaviour_races PRIVATE ../harness/stepper.c)
endif()

# A sanitizer's shadow of two such buffers costs more than the test would learn from it.
if(NOT FERRULE_SANITIZE)
  add_behaviour(large VARIANTS shm tcp
                PROPERTIES LABELS large RESOURCE_LOCK memory SKIP_REGULAR_EXPRESSION SKIPPED)
endif()
