/* Finding the boards of this host's processes. */
#ifndef FERRULE_TOOLS_INSPECT_PROCESSES_H
#define FERRULE_TOOLS_INSPECT_PROCESSES_H

#include "report.h"

/*
 * Adds the workers of these processes or, with none given, of all that are the caller's own; for
 * root, that is all. Returns false, having added a note, if one that was given cannot be read.
 */
bool processes_read(report *all, const uint32_t *pids, size_t count);

#endif
