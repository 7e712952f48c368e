/* What the checks have found, with repeats folded together. */
#ifndef DOCTOR_FINDINGS_H
#define DOCTOR_FINDINGS_H

#include "process.h"

typedef enum {
    NOTE,    /* worth knowing */
    WARNING, /* it may fail */
    ERROR,   /* it will fail */
    SEVERITIES,
} severity;

typedef struct {
    severity severity;
    const char *kind;
    const char *subject; /* findings of one kind about one subject are repeats */
    const char *file;
    const char *summary;
    const char *why; /* that copy won, or none was found */
    const char *consequence;
    const char *cure;

    list chain;  /* the files that load `file`, ending with it */
    list others; /* files with the same trouble */
} finding;

/* Of the repeats, the most severe is kept. `file` and `chain` come from `about`, if given. */
void findings_add(finding found, const object *about);

/* The most severe come first. */
const list *findings_all(void);

#endif
