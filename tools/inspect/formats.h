/* The ways of showing a report that has its verdict. The caller checks the stream for errors. */
#ifndef FERRULE_TOOLS_INSPECT_FORMATS_H
#define FERRULE_TOOLS_INSPECT_FORMATS_H

#include "report.h"

#include <stdio.h>

void json_write(report *all, FILE *stream);
void prometheus_write(report *all, FILE *stream);
void html_write(report *all, FILE *stream);

/* Writes all of the page to a file, or else leaves the file as it was and says why. */
bool html_save(report *all, const char *path);

/* Whether the path is "-", or another name for the standard output. */
bool html_goes_to_output(const char *path);

#endif
