# `make soak` runs the same program for 1,000 kills.
add_executable(soak bond.c hosts.c member.c supervisor.c)
target_include_directories(soak PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(soak PRIVATE interpose ucs)
add_test(NAME soak COMMAND soak 30 1)
add_test(NAME soak.hosts COMMAND soak 30 1 hosts)
set_tests_properties(soak soak.hosts PROPERTIES
                     SKIP_RETURN_CODE 77 TIMEOUT 300 PROCESSORS 2 LABELS soak)
