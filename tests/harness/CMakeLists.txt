add_library(harness STATIC
  channel.c check.c foreign_leak.c lag.c process.c role.c runner.c variant.c wait.c
  access_model.c data.c inbox.c layout.c measure.c messages.c resets.c sandbox.c server.c sleep.c
  window.c)
target_include_directories(harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(harness PRIVATE HARNESS_UNTRACED)
if(FERRULE_SANITIZE)
  target_compile_definitions(harness PRIVATE HARNESS_SANITIZED)
endif()
if(FERRULE_SANITIZE MATCHES address)
  target_compile_definitions(harness PRIVATE HARNESS_CHECKS_LEAKS)
endif()
target_link_libraries(harness PUBLIC ucp cmocka Threads::Threads)

# Apart from the rest, since it replaces two of the C library's functions.
add_library(cutter OBJECT cutter.c)
target_include_directories(cutter PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(cutter PRIVATE HARNESS_UNTRACED)
target_link_libraries(cutter PUBLIC harness)
