/* The socket on which the two ends agree what to run. It carries nothing while timing runs. */
#ifndef FERRULE_PERF_CONTROL_H
#define FERRULE_PERF_CONTROL_H

#include <stdbool.h>
#include <stddef.h>

/* What can stand for the socket. */
enum {
    PERF_NO_CONTROL = -1,      /* a process talks to itself */
    PERF_LAUNCHED_CONTROL = -2 /* the ends are ranks of a job: see launch.h */
};

/* Waits for one client. A null `address` means all of them. */
int perf_control_accept(const char *address, unsigned port, bool ipv6);
int perf_control_connect(const char *host, unsigned port, bool ipv6);

void perf_control_close(int control);

/* Each send is for one receive of the same size. */
void perf_control_send(int control, const void *data, size_t size);
void perf_control_receive(int control, void *data, size_t size);

/* Sends `data`, and returns what the peer sent in the same call. Release it with free(). */
void *perf_control_swap(int control, const void *data, size_t size);

/* Whether receiving would not block, after waiting up to `timeout_ms`. */
bool perf_control_readable(int control, int timeout_ms);

/* Sleeps at most until `fd` is readable; not at all if it is negative. Fails if the peer has gone.
 */
void perf_control_watch(int control, int fd);

#endif
