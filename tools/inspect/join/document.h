/* From one parsed report to its workers. The verdict in it is not read, but reached afresh. */
#ifndef FERRULE_TOOLS_INSPECT_JOIN_DOCUMENT_H
#define FERRULE_TOOLS_INSPECT_JOIN_DOCUMENT_H

#include "inspect/report.h"

#include <jansson.h>

/* Returns null, or else says what is wrong and adds nothing. */
const char *document_read(report *all, const json_t *document);

#endif
