/*
 * Stands in for send() and sendmsg() in the behavioural programs. In the `tcp-cut` variant it
 * destroys the library's TCP sockets at seeded random bytes; HARNESS_SEED chooses other bytes.
 */
#ifndef HARNESS_CUTTER_H
#define HARNESS_CUTTER_H

/* Calls of either function by this thread, in any variant. */
extern _Thread_local unsigned socket_writes;

#endif
