/* Finding the boards of this host's processes. */
#ifndef FERRULE_TOOLS_INSPECT_HOST_PROCESSES_H
#define FERRULE_TOOLS_INSPECT_HOST_PROCESSES_H

#include "inspect/report.h"

/*
 * Adds the workers of these processes and their descendants or, with none given, of all that are
 * the caller's own; for root, that is all. Returns false, having added a note, if one that was
 * given cannot be read or leads to no worker.
 */
bool processes_read(report *all, const uint32_t *pids, size_t count);

/* Whether a word of a command line names a process. An id that is too large becomes UINT32_MAX. */
bool processes_parse(const char *word, uint32_t *pid);

#endif
