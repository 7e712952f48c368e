/* Random puts, gets and atomics, compared with a model of the window. */
#ifndef HARNESS_ACCESS_MODEL_H
#define HARNESS_ACCESS_MODEL_H

#include "window.h"

/* Collective. Each role starts many without waiting, and they must take effect in that order. */
void check_random_accesses(role *me, bool fenced);

#endif
