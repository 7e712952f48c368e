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
    list *found;
} examination;

/* check_files.c. Returns whether every library was there, and could be read. */
bool check_files(const examination *exam);

void check_symbols(const examination *exam, bool complete);
void check_copies(const examination *exam);
void check_ucx_version(const examination *exam);
void check_unloading(const examination *exam);

/* examine.c */

typedef struct {
    bool tree; /* also report how each file's libraries are found */
    bool all;  /* fold nothing away */
} examine_options;

void examine_target(target *subject, examine_options options);
const char *examine_running(int pid, bool tree, size_t *files);

/* The findings of the process that starts with one file of the target. They are kept. */
list *examine_root(target *subject, image *root, const loader_settings *settings, bool tree);

/* A copy that the asker could have had in place of the one that it got, or null. */
image *other_copy(const examination *exam, const object *asker, const object *got);

/* A file of the target that can call dlopen() and has the library's name in it, or null. */
image *opener_of(target *in, const image *library);

/* Such as "/usr/lib/libz.so.1, found through the loader's cache". */
const char *describe_choice(const object *chosen);

#endif
