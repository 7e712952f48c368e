/*
 * What the launcher has said through the environment. Launchers run inside one another, and a rank
 * inherits the variables of all of them; only the innermost describes its job. This needs nothing
 * else of the engine, and the mpi module compiles it too.
 */
#ifndef FR_BASE_LAUNCHER_H
#define FR_BASE_LAUNCHER_H

#include <stdbool.h>

/* The process management interface that a launcher offers to its ranks. */
typedef enum {
    FR_SERVES_NOTHING,
    FR_SERVES_PMIX,
    FR_SERVES_PMI,
} fr_launcher_service;

typedef struct {
    fr_launcher_service service;
    bool is_open_mpi;
    int rank, size; /* negative unless it has given both */
    char job[64];   /* its name for the job, or empty */
} fr_launcher;

fr_launcher fr_launcher_find(void);

#endif
