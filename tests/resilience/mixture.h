/*
 * Rounds of verified traffic by every protocol at once, in both directions on me->ep.
 *
 * Both ends work out each round from the same seeds. Everything is numbered, so whatever is lost,
 * repeated, reordered or damaged fails a check.
 */
#ifndef RESILIENCE_MIXTURE_H
#define RESILIENCE_MIXTURE_H

#include "window.h"

#include <stdatomic.h>

#define MIXTURE_FEATURES \
    (UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP | REMOTE_MEMORY)

/* The largest sizes to ask for: one that is never striped, and one that needs a rendezvous. */
#define SHORT_MIXTURE (16 * KIB)
#define LONG_MIXTURE MIB

/* All of these are collective. */
void start_mixture(role *me, size_t largest);
void mix(role *me); /* one round */
void end_mixture(role *me);

#define mix_until(me, condition) \
    do                           \
        mix(me);                 \
    while (!both_agree(me, condition))

/* How many operations this role has seen to their end. Any thread may read it. */
extern atomic_uint mixed_operations;

#endif
