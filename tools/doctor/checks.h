/* The checks. Each looks at one process, whose root is a file of the target, and adds findings. */
#ifndef DOCTOR_CHECKS_H
#define DOCTOR_CHECKS_H

#include "findings.h"
#include "target.h"

typedef struct {
    target *target;
    const process *process;
    list objects; /* those that came in with the root */
    bool is_program;
    /* A library that some file of the target links is judged, at worst, when that file is. */
    bool is_linked;
} examination;

/* check_files.c. Returns whether every library was there, and could be read. */
bool check_files(const examination *exam);

void check_symbols(const examination *exam, bool complete);
void check_copies(const examination *exam);
void check_ucx_version(const examination *exam);
void check_unloading(const examination *exam);

/* examine.c */

/* With `tree`, it also reports how each file's libraries are found. */
void examine_target(target *subject, bool tree);
const char *examine_running(int pid, bool tree, size_t *files);

/* A file of the target that can call dlopen() and has the library's name in it, or null. */
image *opener_of(target *in, const image *library);

/* Such as "/usr/lib/libz.so.1, found through the loader's cache". */
const char *describe_choice(const object *chosen);

#endif
