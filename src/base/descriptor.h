/*
 * The engine's descriptors, and what becomes of them across fork().
 *
 * A peer learns that a process has died when its sockets close. A forked child would hold them
 * open, so the child closes every descriptor registered here before fork() returns.
 */
#ifndef FR_BASE_DESCRIPTOR_H
#define FR_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Grows in each forked child. An object made in an earlier generation belongs to an ancestor. */
extern unsigned fr_fork_generation __attribute__((visibility("hidden")));

/* Installs the fork handler, once. Call it before making anything that a child must not inherit. */
void fr_fd_watch_forks(void);

/* Registers a new descriptor and returns it. Passes a failure through, with its errno. */
int fr_fd_own(int fd);

/* Closes a registered descriptor, if it is not negative, and leaves errno as it was. */
void fr_fd_close(int fd);

/* Whether a new descriptor is past half of `ulimit -n`. The rest are left to the application. */
bool fr_fd_is_scarce(int fd);

/*
 * A peer's sends can complete before its connection is accepted, so a worker must be able to accept
 * even when the process is out of descriptors. For that, the process's workers share two spare
 * ones. Spending closes one, and says whether there was one. Refilling says whether both are open
 * again. Neither changes errno.
 */
void fr_fd_hold_reserve(void);
void fr_fd_release_reserve(void);
bool fr_fd_spend_reserve(void);
bool fr_fd_refill_reserve(void);

/* A registered, non-blocking, close-on-exec socket. */
int fr_socket(int family, int type);

/* Sends a message whole over a Unix socket, with copies of some descriptors. Sets errno. */
#define FR_MOST_DESCRIPTORS_SENT 32
bool fr_socket_send_descriptors(int fd, const void *data, size_t length, const int *descriptors,
                                size_t count);

/* Sets an integer option. */
int fr_socket_option(int fd, int level, int name, int value);

/* A keepalive interval in the kernel's whole seconds, within its limits. Zero for never. */
int fr_keepalive_seconds(uint64_t interval);

/* Has the kernel probe a TCP peer that is silent for so long, and give up after so many probes. */
#define FR_KEEPALIVE_PROBES 3
bool fr_socket_keep_alive(int fd, int seconds);

/* Which of `events` (or a hang-up or an error) is reported within the time. Survives signals. */
int fr_fd_poll(int fd, short events, int milliseconds);

#endif
