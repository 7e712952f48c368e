/*
 * Commands that cure findings. One that changes what the loader takes is offered only if the checks
 * pass when they are run again under it.
 */
#ifndef DOCTOR_REMEDY_H
#define DOCTOR_REMEDY_H

#include "checks.h"

/* Sets `command` in each finding of the root's that is not folded, if a command cures it. */
void remedy_prescribe(target *subject, image *root, const list *found);

/* The same for a running process, which can only be started again. */
void remedy_prescribe_restart(const image *program, const list *found);

#endif
