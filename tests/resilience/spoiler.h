/* How a test directs the stand-in for the ofi module, which exports the variable `spoiling`. */
#ifndef RESILIENCE_SPOILER_H
#define RESILIENCE_SPOILER_H

/* The module goes back to the first once it has done what was asked. */
typedef enum {
    SPOIL_NOTHING,
    SPOIL_EMPTY_RECEIVE, /* the next one posted fails at once, with its old packet still in it */
    SPOIL_FULL_RECEIVE,  /* the next one to get a long packet fails, as if it had got only a part */
} spoiler_order;

#endif
