/*
 * Puts Ferrule in the place of a UCX whose libraries have been renamed, as in a Python wheel.
 *
 * The loader answers a request with any loaded library that has the wanted soname, and only then
 * looks for a file. So it is enough to load an *alias* first: an empty library that has the renamed
 * soname, and needs Ferrule's libraries. A client that needs the alias has Ferrule among its own
 * dependencies, which is where RTLD_DEEPBIND makes it look.
 *
 *   lookahead.c  learns the renamed sonames before the loader asks for them
 *   loaded.c     lists the loaded libraries, safely beside fork()
 *   alias.c      makes an alias
 *   strays.c     reports a UCX that was loaded regardless
 *   restart.c    serves a program that is itself linked to a renamed UCX
 *
 * redirect.c calls them under `ferrule run`, and python.c for load_library(). All of this runs
 * inside other people's programs, on any thread, and so holds no lock while it loads anything.
 * UCP_ONLY, which the build defines, limits it to libucp.
 */
#ifndef FERRULE_TOOLS_PRELOAD_H
#define FERRULE_TOOLS_PRELOAD_H

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>

#define PRELOAD_EXPORT __attribute__((visibility("default")))

typedef void *dlopen_function(const char *path, int flags);

/* The dlopen() that redirect.c hides. */
static inline dlopen_function *next_dlopen(void)
{
    return (dlopen_function *)dlsym(RTLD_NEXT, "dlopen");
}

/*
 * Loads the aliases that dlopen(name) may need, then or later, if it is called from the code at
 * `caller`. Null stands for the main program. Keeps errno, and is no cancellation point.
 */
void lookahead_open(const char *name, const void *caller);

/* Loads an alias for each renamed library in the folder. */
void lookahead_folder(const char *folder);

/* The same for the folders where the libraries that are already loaded look for others. */
void lookahead_loaded(void);

/* dl_iterate_phdr(), for use while other threads may be running. */
typedef int loaded_visitor(struct dl_phdr_info *loaded, size_t size, void *arg);
int loaded_visit(loaded_visitor *visit, void *arg);

/*
 * Makes fork() wait for those calls. It must come before anyone else's pthread_atfork(), so that
 * it waits last: their handlers may call dlopen(), or wait for a thread that does.
 */
void loaded_guard_forks(void);

/* Loads an alias, unless some library answers to `soname` already. A failure is reported. */
void alias_load(const char *soname);

/* A descriptor, closed on exec, of a new alias in memory. A failure is reported, and gives -1. */
int alias_create(const char *soname);

/* Takes over each descriptor that was made before a restart, in the order of their making. */
void alias_adopt(int fd);

/* "/proc/PID/fd/", where the loader can open a descriptor. False if /proc is missing. */
enum {
    ALIAS_FOLDER_SIZE = 48
};
bool alias_folder(char folder[ALIAS_FOLDER_SIZE]);

/* Names on standard error each copy of UCX that has been loaded since the last call. */
void strays_report(void);

/*
 * If a renamed UCX is loaded, starts the program afresh with aliases preloaded, and returns only if
 * it cannot. To be called once, before any code of the program or its libraries has run.
 */
void restart_if_renamed(void);

/*
 * A hook for gprof, which the start-up code (crti.o) of every library calls if anyone defines it.
 * It thus runs whenever libraries have been mapped, by whatever means, and before any of their
 * constructors.
 */
PRELOAD_EXPORT void __gmon_start__(void);

#endif
