/* The files of one process, in the order in which glibc's loader would take them, and why. */
#ifndef DOCTOR_PROCESS_H
#define DOCTOR_PROCESS_H

#include "files.h"

typedef enum {
    GIVEN,
    INTERPRETER,
    PRELOADED,
    BY_PATH,
    BY_RPATH,
    BY_LIBRARY_PATH,
    BY_RUNPATH,
    BY_CACHE,
    BY_DEFAULT,
    PROVIDED, /* the root's host is taken to have loaded it */
    MAPPED,   /* a running process has it */
} route;

typedef struct object object;

/* One library that an object needs. */
typedef struct {
    const char *name;
    object *by;
    object *found;       /* null if it is missing */
    const char *refused; /* a file that stopped the search, being no library */
    const char *skipped; /* a file that was passed over, being for another machine */
} need;

struct object {
    image *file;
    const char *path;   /* as it was found, which is what $ORIGIN comes from */
    const char *origin; /* its folder */
    list names;         /* to which it answers, beside its soname */
    object *loader;     /* whose need brought it in */
    route route;
    const object *path_owner; /* whose run path it was found on */
    list needs;
};

typedef struct {
    const char *library_path, *preload; /* what would be in LD_LIBRARY_PATH and LD_PRELOAD */
    const char *ferrule;                /* under `ferrule run`, the folder of its libraries */
    list provided;                      /* images that serve under their names, with no search */
} loader_settings;

/* The user's own. */
extern loader_settings process_settings;

typedef struct {
    list objects;
    object *root; /* what is being examined */
    size_t first; /* objects before this one are its host's */
    const char *library_path;
    list provided;
    bool is_running;
    /* Under `ferrule run`, the folder of the libraries that answer to any name or path of UCX's. */
    const char *ferrule;
    bool ucp_only;
} process;

/* `host` is the path of a program that opens `path`, or null. Both must be images. */
void process_load(process *loaded, const char *path, const char *host,
                  const loader_settings *settings);
void process_free(process *loaded);

/* The library that `ferrule run` gives for that name or path, or null. */
object *process_stand_in(const process *loaded, const char *name);

/* live.c. Returns why a running process cannot be read, or null. */
const char *process_read_running(process *loaded, int pid, list *replaced_files);

object *process_add(process *loaded, image *file, const char *path, object *loader, route how);
object *process_find(const process *loaded, const char *name);
object *process_object_of(const process *loaded, const image *file);

/* search.c */

typedef struct {
    const char *path; /* null if there is no such library */
    route route;
    const object *path_owner;
    const char *skipped;
} search_result;

search_result search_library(const process *loaded, const object *asker, const char *name);

/* The same, on the asker's own run path alone. */
search_result search_own_path(const object *asker, const char *name);

/* The first entry of the object's run path that is not a folder, as it is written; or null. */
const char *dead_run_path(const object *asker);

/* How an object came to be the one, such as "the RPATH of app". */
const char *describe_route(const object *chosen);

#endif
