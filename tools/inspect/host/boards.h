/* Reading a worker's board, which may hold anything and may change meanwhile. */
#ifndef FERRULE_TOOLS_INSPECT_HOST_BOARDS_H
#define FERRULE_TOOLS_INSPECT_HOST_BOARDS_H

#include "inspect/report.h"

/* The most records that a board may have. */
#define BOARDS_RECORD_LIMIT 262144

/*
 * The process that writes this board, by the id that it knows itself by; zero if the board is of
 * another version or not ready. Others may hold the descriptor too, such as its children.
 */
uint32_t boards_writer(int fd);

/*
 * Adds the worker whose board this is, with all that the board itself tells and with this host's
 * names. If it is unusable, returns null and may add a note about the process `pid`.
 */
report_worker *boards_read(report *all, int fd, uint32_t pid);

#endif
