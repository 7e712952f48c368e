add_library(interpose STATIC interpose.c process.c)
target_include_directories(interpose PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(interpose PUBLIC ucp)

add_executable(faults_each_call each_call.c journey.c job_journey.c)
target_link_libraries(faults_each_call PRIVATE interpose ucs cmocka)
add_test(NAME faults.each_call COMMAND faults_each_call)
set_tests_properties(faults.each_call PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS faults)

add_executable(faults_exhaustion exhaustion.c)
target_link_libraries(faults_exhaustion PRIVATE harness)
if(FERRULE_SANITIZE)
  target_compile_definitions(faults_exhaustion PRIVATE HARNESS_SANITIZED)
endif()
foreach(variant shm tcp)
  add_test(NAME faults.exhaustion.${variant} COMMAND faults_exhaustion ${variant})
  set_tests_properties(faults.exhaustion.${variant} PROPERTIES
                       SKIP_RETURN_CODE 77 TIMEOUT 600 PROCESSORS 2 LABELS faults)
endforeach()
