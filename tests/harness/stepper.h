/*
 * Runs this thread by single steps, on x86-64: to count what it executes, exactly and without a
 * hardware counter, or to interrupt it at a chosen instruction. It replaces libc's clock, so only
 * the programs that want it are built with it.
 */
#ifndef HARNESS_STEPPER_H
#define HARNESS_STEPPER_H

#include <stdbool.h>

typedef struct {
    unsigned instructions, system_calls;
} cost;

/* Stepping is slow, so a clock left running would make a path do its periodic work. */
void stop_clocks(bool stopped);
void advance_clocks(double seconds);

/* Includes the call of `operation` itself. */
cost cost_of(void (*operation)(void));

/*
 * Runs `interruption` after so many instructions of `operation`. If there are fewer, runs it
 * afterwards and returns false.
 */
bool cut_in(void (*operation)(void), unsigned instructions, void (*interruption)(void));

#endif
