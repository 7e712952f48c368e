/*
 * Endless verified traffic in both directions on one endpoint, by one protocol.
 *
 * Every operation must end exactly once. One that receives and succeeds must have the right bytes.
 * A buffer is blanked the moment its operation ends, so a late reader takes wrong bytes and a late
 * writer leaves a mark.
 */
#ifndef RESILIENCE_TRAFFIC_H
#define RESILIENCE_TRAFFIC_H

#include "window.h"

#define EVERY_PROTOCOL (UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | REMOTE_MEMORY)

typedef enum {
    SILENCE,
    EAGER,
    SYNCHRONOUS,
    RENDEZVOUS,
    SCATTERED_RENDEZVOUS,
    SMALL_ACTIVE,
    LARGE_ACTIVE,
    STREAM,
    ACCESS_TO_USER_MEMORY,
    ACCESS_TO_ALLOCATED_MEMORY,
    PROTOCOLS
} protocol;

extern const char *const protocol_names[PROTOCOLS];

/* Both ends call this before either makes progress. They swap keys on the side channel. */
void prepare_traffic(role *me, int peer, protocol chosen);

/* Restarts on me->ep whatever has ended, and returns whether anything had. */
bool pump_traffic(role *me);

unsigned outstanding_sends(void);    /* including gets, atomics and flushes */
unsigned outstanding_receives(void); /* of tags, active messages and streams */
unsigned successes(void);

/* A tagged receive that no message has matched belongs to no endpoint, and must be cancelled. */
void cancel_tag_receives(role *me);

/* With nothing outstanding: takes what is still queued, and checks the buffers. */
void end_traffic(role *me);
void drop_keys(role *me);

#endif
