/* Counts what this thread executes, exactly and without a hardware counter, by single steps. */
#ifndef SPEED_STEPPER_H
#define SPEED_STEPPER_H

#include <stdbool.h>

typedef struct {
    unsigned instructions, system_calls;
} cost;

/* Stepping is slow, so a clock left running would make a path do its periodic work. */
void stop_clocks(bool stopped);

/* Includes the call of `operation` itself. */
cost cost_of(void (*operation)(void));

#endif
