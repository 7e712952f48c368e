/*
 * The engine's descriptors, and what becomes of them across fork().
 *
 * A peer learns that a process has died when its sockets close. A forked child would hold them
 * open, so the child closes every descriptor registered here before fork() returns.
 */
#ifndef FR_BASE_DESCRIPTOR_H
#define FR_BASE_DESCRIPTOR_H

/* Grows in each forked child. An object made in an earlier generation belongs to an ancestor. */
extern unsigned fr_fork_generation __attribute__((visibility("hidden")));

/* Must come before anything that a forked child should not inherit. Harmless to repeat. */
void fr_fd_watch_forks(void);

/* Registers a new descriptor and returns it. Passes a failure through, with its errno. */
int fr_fd_own(int fd);

/* Closes a registered descriptor, if it is not negative, and leaves errno as it was. */
void fr_fd_close(int fd);

/* A registered, non-blocking, close-on-exec socket. */
int fr_socket(int family, int type);

/* Sets an integer option. */
int fr_socket_option(int fd, int level, int name, int value);

/* Which of `events` (or a hang-up or an error) is reported within the time. Survives signals. */
int fr_fd_poll(int fd, short events, int milliseconds);

#endif
