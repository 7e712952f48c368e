/* Reading what json_write() wrote. That needs Jansson, so only the program in join/ can. */
#ifndef FERRULE_TOOLS_INSPECT_JSON_READ_H
#define FERRULE_TOOLS_INSPECT_JSON_READ_H

#include "inspect/report.h"

/*
 * Adds the workers and notes of every report in a file; "-" is the standard input. Returns false,
 * having added a note, if some of it cannot be read. The command's own version instead starts
 * again as the other program, with the subcommand's words `argv`.
 */
bool json_read(report *all, const char *path, char **argv);

#endif
