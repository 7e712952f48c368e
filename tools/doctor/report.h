/* The output, as text or JSON. Whatever came from an examined file is printed as inert text. */
#ifndef DOCTOR_REPORT_H
#define DOCTOR_REPORT_H

#include "findings.h"

void report_begin(bool json, bool all);
void report_tree(const process *loaded);
void report_unexamined(const char *name, const char *reason);

/* Prints the findings, and counts them by severity. */
void report_end(size_t files, size_t counts[SEVERITIES]);

/* Escapes every byte that is not part of a printable character, so that it is also sound UTF-8. */
const char *inert(const char *text);

#endif
