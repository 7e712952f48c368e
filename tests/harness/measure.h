/* What a process holds, how long it takes, and what it has logged. */
#ifndef HARNESS_MEASURE_H
#define HARNESS_MEASURE_H

#include "harness.h"

double seconds_now(void); /* on a clock that all roles share */
void progress_for(role *me, double seconds);

#define check_within(limit, since) (trace(), compare_time(limit, since))
void compare_time(double limit, double since);

typedef struct {
    unsigned descriptors;
    unsigned mappings; /* of memory that the library shares */
    size_t heap;       /* zero under a sanitizer, whose leak check takes over */
} footprint;

unsigned count_descriptors(void);
footprint measure_footprint(void);

/* Progresses until the descriptors and mappings are back to what they were, or fails. */
void await_footprint(role *me, footprint before);

size_t peak_resident_size(void); /* zero under a sanitizer */

unsigned count_occurrences(const char *text, const char *part);

/* Takes the output, which must be one line from the library that contains `part`. */
const char *take_line(const char *part);

#endif
