/* A line on the terminal, shown only once a scan has gone on long enough to need it. */
#ifndef DOCTOR_PROGRESS_H
#define DOCTOR_PROGRESS_H

#include <stddef.h>

/* `total` is zero if it is not known. */
void progress_show(const char *activity, size_t done, size_t total);
void progress_clear(void);

#endif
