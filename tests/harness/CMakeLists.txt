add_library(harness STATIC
  channel.c check.c foreign_leak.c process.c role.c runner.c variant.c wait.c
  access_model.c data.c inbox.c layout.c measure.c messages.c sandbox.c server.c sleep.c window.c)
target_include_directories(harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(harness PRIVATE HARNESS_UNTRACED)
if(FERRULE_SANITIZE)
  target_compile_definitions(harness PRIVATE HARNESS_SANITIZED)
endif()
if(FERRULE_SANITIZE MATCHES address)
  target_compile_definitions(harness PRIVATE HARNESS_CHECKS_LEAKS)
endif()
target_link_libraries(harness PUBLIC ucp cmocka Threads::Threads)
