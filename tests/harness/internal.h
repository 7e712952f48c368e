/* What the parts of the harness share. Tests do not include this. */
#ifndef HARNESS_INTERNAL_H
#define HARNESS_INTERNAL_H

#include "harness.h"

#include <stdatomic.h>

enum {
    EXIT_SKIPPED = 77
};

/* One role's state, in memory that the runner and all the roles share. */
typedef struct {
    _Atomic pid_t pid;
    atomic_bool departed; /* its exit, or its death by SIGKILL, is part of the test */
    atomic_bool skipped;  /* in the first trail only: some role has skipped the test */
    atomic_uint cuts;     /* in the first trail only: connections that were cut, */
    atomic_uint resumes;  /* and lines that said so */
    atomic_bool cutting;  /* and whether some role is making a cut */
    const char *file;
    int line;
    char note[160];
} trail;

extern trail *trails;
extern _Thread_local trail *own_trail; /* null in threads that a test starts */

/* variant.c */
const variant *find_variant(const char *name);
void list_variants(FILE *stream);
extern bool network_is_private;
void isolate_network(void);
void raise_loopback(void);
bool become_root_in(int namespaces); /* which include CLONE_NEWUSER */
bool filter_system_call(unsigned number, unsigned error);
const char *variant_obstacle(const variant *chosen); /* why it cannot run here, or null */
void apply_settings(const char *const settings[MAX_SETTINGS]);

/* role.c: each of the first two runs in a fresh process. */
void play_alone(role *me);
void play_together(role *roles, int ranks);
uint64_t seed_for(const role *me); /* differs by test and by rank, and with HARNESS_SEED */

/* lag.c */
typedef enum {
    ON_REACHING,
    WHILE_WAITING,
    AFTER_LOOKING,
    AFTER_HEARING,
    MOMENTS
} moment; /* of the line that was traced last */

void start_lagging(const role *me);
void lag(moment when);

/* wait.c: roles that share a worker run only while they hold the turn. */
void take_turn(void);
bool give_turn(void); /* false if the caller did not hold it */

/* cutter.c, which only the behavioural programs have */
void start_cutting(const role *me) __attribute__((weak));

/* process.c */
extern bool expects_resumes; /* lines that say a link has resumed are counted, and are no output */
char *read_output(int file); /* the caller frees it */

/* foreign_leak.c */
void excuse_foreign_leak(void);

#endif
