/* What the checks find, and the list of it all, with repeats folded together. */
#ifndef DOCTOR_FINDINGS_H
#define DOCTOR_FINDINGS_H

#include "packages.h"
#include "process.h"

typedef enum {
    NOTE,    /* nothing that is needed fails */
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
    list chain; /* the files that load `file`, ending with it */

    /* What the check saw, from which triage.c and remedy.c work. */
    bool stops_load;
    bool is_for_packagers; /* a flaw in how it was built, with which it usually still works */
    bool is_about_ucx;
    const char *absent;     /* the name of the library that cannot be found */
    image *meant;           /* a copy that would serve in place of what it gets */
    const image *preloaded; /* what it gets instead, if that is from LD_PRELOAD */
    const package *spoilt;  /* whose file is damaged or gone */

    /* What those two make of it. */
    bool is_folded;           /* it is listed only on request */
    const package *installed; /* whose user is being told; null if the file's maker is */
    const char *command;      /* a line for the shell that cures it, or null */
    const char *advice;       /* what the command does */
    list affected;            /* the programs and libraries that run into it */
    list others;              /* files with the same trouble */
} finding;

/* Adds to the findings of one process. `file` and `chain` come from `about`, if given. */
finding *findings_note(list *found, finding one, const object *about);

/* The one in the list of which this is a repeat, or null. */
finding *findings_repeat(const list *found, const finding *one);

/* The first that keeps the process's root from loading, or null. */
const finding *findings_obstacle(const list *found);

/* Adds to the list of all. Of the repeats, the most severe is kept. `root` may be null. */
void findings_add(const finding *found, const char *root);

/* The most severe come first. */
const list *findings_all(void);

#endif
