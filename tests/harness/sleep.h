/* Waiting as an event loop does: progress until idle, arm, then sleep with no timer. */
#ifndef HARNESS_SLEEP_H
#define HARNESS_SLEEP_H

#include "harness.h"

int event_descriptor(role *me);
bool is_readable(int fd, int timeout);
void arm(role *me); /* progresses until arming succeeds */

/* Makes one round of progress, or sleeps if there is none to make. A lost wake-up hangs here. */
void doze(role *me);

#define sleep_until(me, condition) repeat_until(condition, doze(me))

#endif
