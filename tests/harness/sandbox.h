/* Surroundings that a role builds for itself. Whatever is not permitted skips the test. */
#ifndef HARNESS_SANDBOX_H
#define HARNESS_SANDBOX_H

#include "harness.h"

/* Skips the test unless the roles are in a network namespace that the runner made. */
void require_private_network(void);

void enter_network_namespace(void); /* with only loopback */
void join_network_of(int rank);
void enter_user_namespace(void);
void enter_pid_namespace(void); /* returns in a child, which carries on as the role */
void become_nobody(void);

/* Hides a folder from this process under an empty file system, with options such as "size=4k". */
void cover_folder(const char *path, const char *options, bool read_only);

void refuse_system_call(unsigned number, unsigned error);

/* Both run a command line through the shell. The second fails the test if the command fails. */
bool try_shell(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define shell(...) check(try_shell(__VA_ARGS__))

/* Joins two roles' network namespaces by a cable whose ends are both called `name`, and down. */
void lay_cable(const char *name, int rank, int other);

/* Collective for two roles: each becomes a host, with 10.1.0.(rank + 1)/24 on interface `wire`. */
void become_hosts(role *me);

/* From now on, what this host sends to the address vanishes without an answer. */
void drop_packets_to(const char *address, const char *interface);

/* A child of the role that dies with it. Returns zero in the child. */
pid_t fork_child(void);
void await_success(pid_t child);

#endif
