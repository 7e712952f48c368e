/* The parts of `ferrule run`. */
#ifndef FERRULE_TOOLS_RUN_H
#define FERRULE_TOOLS_RUN_H

#include <stdbool.h>

/* As for env(1), so that they stand apart from the command's own. */
enum {
    EXIT_CANNOT_PREPARE = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

/* Which of UCX's libraries to replace, and with which installation of Ferrule. */
typedef struct {
    const char *prefix; /* needs no quoting */
    bool ucp_only;
} substitution;

/* Becomes the command, or else says why not and returns the exit status. */
int run_execute(char **command, bool ucp_only);

/* Does that in a child, prints the summary when it ends, and then ends in the same way. */
int supervise(char **command, bool ucp_only);

/* The first of Ferrule's files that cannot be read, or null. The caller frees the path. */
char *preload_missing_file(const substitution *plan);

/* A value for LD_PRELOAD: `existing`, which may be null, with Ferrule. The caller frees it. */
char *preload_list(const substitution *plan, const char *existing);

/* The same without Ferrule. */
char *preload_list_without_ferrule(const char *existing);

/* If `ferrule run` has put its stand-ins in PATH, the rest of it; else null. The caller frees it.
 */
char *path_without_ferrule(void);

/* The first of the stand-ins for UCX's tools that cannot be run, or null. The caller frees it. */
char *path_missing_tool(const substitution *plan);

/* Puts those stand-ins first in PATH or, if only libucp is replaced, takes them out of it. */
bool path_prepare_environment(const substitution *plan);

/*
 * The file that running `name` would execute, given `folders` in the form of PATH, which may be
 * null. Null if there is none. The caller frees the path.
 */
char *path_find(const char *name, const char *folders);

/* Whether `text` is part of the name of a dynamic symbol, or a library, that the file uses. */
bool imports_mention(const char *path, const char *text);

/* Sets the variables that let Open MPI use UCX, and that carry Ferrule to every host. */
bool open_mpi_prepare_environment(const substitution *plan, char **command);

/* Under Open MPI's launcher, the file that it means by `name`; else null. The caller frees it. */
char *open_mpi_find_program(const char *name);

/* Amends the options of MPICH's launcher that would keep Ferrule from its ranks. New words last. */
void hydra_prepare_command(const substitution *plan, char **command);

#endif
