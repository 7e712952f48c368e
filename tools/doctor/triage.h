/*
 * Which findings concern the user of an environment. Installed packages hold much that nobody
 * starts, and much that loads only in the company of its host, so many findings there are only for
 * their packagers. Those are folded away.
 */
#ifndef DOCTOR_TRIAGE_H
#define DOCTOR_TRIAGE_H

#include "checks.h"

/* A file that was taken as the start of a process, and what the checks found. */
typedef struct {
    image *root;
    list *found;
} outcome;

typedef enum {
    OPTIONAL_PLUGIN,
    OPTIONAL_MODULE, /* a Python extension that its package can do without */
    OPTIONAL_TOOL,   /* a program inside a Python package, with no command of its name */
    OPTIONAL_KINDS,
} optional_kind;

/* A part that will not load, and that the rest works without. */
typedef struct {
    optional_kind kind;
    const char *file;
    const char *reason;
    const char *command; /* that starts a tool regardless, or null */
} unavailable;

/* Passes a target's outcomes to findings_add(). With `all`, none is folded or made a note. */
void triage(target *subject, const list *outcomes, bool all);

const list *triage_unavailable(void);

#endif
