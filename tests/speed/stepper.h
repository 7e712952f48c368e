/* Counts what this thread executes, exactly and without a hardware counter, by single steps. */
#ifndef SPEED_STEPPER_H
#define SPEED_STEPPER_H

typedef struct {
    unsigned instructions, system_calls;
} cost;

/* Includes the call of `operation` itself. */
cost cost_of(void (*operation)(void));

#endif
