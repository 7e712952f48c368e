/*
 * A program's whole life with the library, on both sides of a connection, in one process.
 *
 * Any step may fail once a fault has struck. It must then say why, and succeed when tried again.
 * What breaks that promise, or leaks, ends the process with a message.
 */
#ifndef FAULTS_JOURNEY_H
#define FAULTS_JOURNEY_H

#include <stdbool.h>

typedef enum {
    TO_ITSELF,
    BY_ADDRESS,      /* the first send dials */
    BY_BOTH_AT_ONCE, /* with peer error handling, so each side dials as it makes its endpoint */
    BY_LISTENER,
    AS_RANK_0, /* through bootstrap over TCP, with the other rank in a child that has no faults */
    AS_RANK_1,
} approach;

typedef struct {
    const char *name;
    approach approach;
    const char *transports;
    const char *settings[3]; /* "NAME=value", for the environment */
    const char *missing;     /* a function that always fails, so that its fallback is reached */
} journey;

typedef struct {
    const char *function;
    unsigned call;    /* the first to fail, counting from one */
    unsigned repeats; /* so many of the next fail too, unless the program notices first */
    bool struck;
} fault;

/* Standard error must be a file that can be read back. */
void travel(const journey *chosen_route, fault *chosen_fault);

/* The same, for the approaches that go through bootstrap. */
void travel_in_job(const journey *route, fault *chosen_fault);

#endif
