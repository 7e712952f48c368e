/* The parts of `ferrule run`. */
#ifndef FERRULE_TOOLS_RUN_H
#define FERRULE_TOOLS_RUN_H

#include <stdbool.h>

/* Which of UCX's libraries to replace, and with which installation of Ferrule. */
typedef struct {
    const char *prefix; /* needs no quoting */
    bool ucp_only;
} substitution;

/* The first of Ferrule's files that cannot be read, or null. The caller frees the path. */
char *preload_missing_file(const substitution *plan);

/* A value for LD_PRELOAD: `existing`, which may be null, with Ferrule. The caller frees it. */
char *preload_list(const substitution *plan, const char *existing);

/* The first of the stand-ins for UCX's tools that cannot be run, or null. The caller frees it. */
char *path_missing_tool(const substitution *plan);

/* Puts those stand-ins first in PATH or, if only libucp is replaced, takes them out of it. */
bool path_prepare_environment(const substitution *plan);

/* Sets the variables that make an MPI use UCX, and that carry Ferrule to every host. */
bool mpi_prepare_environment(const substitution *plan);

/* Amends a launcher's options that would keep Ferrule from its ranks. The new words last. */
void mpi_prepare_command(const substitution *plan, char **command);

#endif
