/*
 * Destroying TCP sockets as `ss -K` does. The kernel drops what the socket had yet to deliver,
 * keeps what it had received, and sends the peer a reset.
 */
#ifndef HARNESS_RESETS_H
#define HARNESS_RESETS_H

#include <stdbool.h>
#include <stdint.h>

/* Both are false outside a network namespace that the runner made. */
bool can_reset_sockets(void);
bool reset_socket(int fd);

/*
 * Resets the connections in this thread's network namespace, even those still being made, and
 * returns how many were established. The second takes only those with one end at the port.
 */
unsigned reset_connections(void);
unsigned reset_connections_at(uint16_t port);

#endif
