/*
 * Stands between the engine and the C library, to make calls fail and to count what is held.
 *
 * It rewrites the import table of the loaded libucp. So the library under test is the one that is
 * shipped, and the calls of the test itself, and of any sanitizer, are left alone.
 */
#ifndef FAULTS_INTERPOSE_H
#define FAULTS_INTERPOSE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *name;
    void (*replacement)(void);
} hook;

/* The functions that can be made to fail. */
extern const hook hooks[];
extern const size_t hook_count;

/* Asked before each call of one of `hooks`. If it is null, none fails. */
extern bool (*should_fail)(const char *function);

/* What the engine holds. */
extern struct holdings {
    long blocks, bytes;
    long mapped_bytes;
} held;

void interpose(void);

/* Visits the name of every symbol that the engine takes from elsewhere, and its table entry. */
void visit_imports(void (*visit)(const char *name, void (**entry)(void)));

#endif
