/* Reading a worker's board, which may hold anything and may change meanwhile. */
#ifndef FERRULE_TOOLS_INSPECT_BOARDS_H
#define FERRULE_TOOLS_INSPECT_BOARDS_H

#include "report.h"

/*
 * Adds the worker whose board this is, with all that the board itself tells and with this host's
 * names. If it is unusable, returns null and may add a note about the process `pid`.
 */
report_worker *boards_read(report *all, int fd, uint32_t pid);

#endif
