/*
 * Follows a library's dependencies as the loader is about to, by the rules in ld.so(8), and loads
 * an alias for each renamed UCX that they name. It does the same for each that lies beside one of
 * them or on a run path: a plug-in may need it later, and be opened where nobody can see.
 *
 * The system's own folders are not searched. Wheels are not installed there, and every program
 * would pay for it. A wrong guess costs only an unused alias, and strays.c reports what is missed.
 */
#include "dynamic.h"
#include "libraries.h"
#include "preload.h"

#include <dirent.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A program or a library, and the chain of those that asked for it. */
typedef struct object {
    const struct object *parent;
    char *origin; /* its folder */
    dynamic_names names;
} object;

/* Returns true to end a search. */
typedef bool folder_visitor(const char *folder, const void *arg);

static char *join(const char *start, const char *separator, const char *end)
{
    char *text;
    return asprintf(&text, "%s%s%s", start, separator, end) < 0 ? NULL : text;
}

/* Replaces a leading $ORIGIN. The caller frees the result, which is null for lack of memory. */
static char *expand(const char *path, const char *origin)
{
    static const char *const tokens[] = {"$ORIGIN", "${ORIGIN}"};
    for (size_t i = 0; origin && i < sizeof tokens / sizeof *tokens; i++) {
        if (strncmp(path, tokens[i], strlen(tokens[i])) == 0)
            return join(origin, "", path + strlen(tokens[i]));
    }
    return strdup(*path ? path : ".");
}

static bool visit_folders(const char *list, const char *origin, folder_visitor *visit,
                          const void *arg)
{
    char *entries = list && *list ? strdup(list) : NULL;
    bool ended = false;
    for (char *rest = entries, *entry; !ended && (entry = strsep(&rest, ":"));) {
        char *folder = expand(entry, origin);
        ended = folder && visit(folder, arg);
        free(folder);
    }
    free(entries);
    return ended;
}

/* A hash table of the folders that have been listed. Where it is crowded, one gives way. */
static _Atomic uint64_t *slot_for(uint64_t hash)
{
    enum {
        BITS = 11,
        TRIES = 16
    };
    static _Atomic uint64_t listed[(1 << BITS) + TRIES];
    _Atomic uint64_t *first = &listed[hash >> (64 - BITS)];
    for (size_t i = 0; i < TRIES; i++) {
        uint64_t held = atomic_load(first + i);
        if (held == hash || !held)
            return first + i;
    }
    return first;
}

/* Many libraries share a folder, which is listed again only if it changes or loses its slot. */
void lookahead_folder(const char *folder)
{
    struct stat status;
    if (stat(folder, &status) != 0)
        return;
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t time = (uint64_t)status.st_mtim.tv_sec << 30 | (uint64_t)status.st_mtim.tv_nsec;
    uint64_t hash = ((status.st_dev * odd + status.st_ino) * odd + time) * odd;
    _Atomic uint64_t *slot = slot_for(hash);

    DIR *entries = atomic_load(slot) == hash ? NULL : opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (library_is_renamed(entry->d_name, UCP_ONLY))
            alias_load(entry->d_name);
    }
    closedir(entries);
    atomic_store(slot, hash);
}

static bool list_folder(const char *folder, const void *unused)
{
    (void)unused;
    lookahead_folder(folder);
    return false;
}

/* Once is enough, since the loader too keeps to the path that the process started with. */
static void list_library_path(void)
{
    static atomic_bool done;
    if (!atomic_load(&done))
        visit_folders(getenv("LD_LIBRARY_PATH"), NULL, list_folder, NULL);
    atomic_store(&done, true);
}

/* On failure the object is empty. Either way the caller releases it. */
static bool object_read(object *self, const char *path, const object *parent)
{
    *self = (object){.parent = parent};
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        !dynamic_read(path, &self->names))
        return false;
    const char *slash = strrchr(path, '/');
    self->origin = slash ? strndup(path, (size_t)(slash - path)) : strdup(".");
    return true;
}

static void object_release(object *self)
{
    dynamic_release(&self->names);
    free(self->origin);
}

static void object_list_folders(const object *self)
{
    if (self->origin)
        lookahead_folder(self->origin);
    visit_folders(self->names.rpath, self->origin, list_folder, NULL);
    visit_folders(self->names.runpath, self->origin, list_folder, NULL);
}

static void read_program(object *program)
{
    char *path = realpath("/proc/self/exe", NULL);
    object_read(program, path, NULL);
    free(path);
}

static int has_name(struct dl_phdr_info *loaded, size_t size, void *name)
{
    (void)size;
    const char *path = loaded->dlpi_name;
    return strcmp(strchr(name, '/') ? path : library_file_name(path), name) == 0;
}

static bool is_loaded(const char *name)
{
    return loaded_visit(has_name, (void *)name);
}

/* One library that an object asks for. */
typedef struct {
    const char *name;
    const object *asker;
    void **followed; /* the names met so far, as a tree of tsearch() */
} request;

static void follow(const request *wanted);

static bool follow_file(const request *wanted, const char *path)
{
    object library;
    bool found = object_read(&library, path, wanted->asker);
    object_list_folders(&library);
    for (size_t i = 0; i < library.names.needed_count; i++)
        follow(&(request){library.names.needed[i], &library, wanted->followed});
    object_release(&library);
    return found;
}

static bool follow_in_folder(const char *folder, const void *arg)
{
    const request *wanted = arg;
    char *path = join(folder, "/", wanted->name);
    bool found = follow_file(wanted, path);
    free(path);
    return found;
}

static void search_and_follow(const request *wanted)
{
    const object *asker = wanted->asker;
    for (const object *one = asker; one && !asker->names.runpath; one = one->parent) {
        if (visit_folders(one->names.rpath, one->origin, follow_in_folder, wanted))
            return;
    }
    if (!visit_folders(getenv("LD_LIBRARY_PATH"), NULL, follow_in_folder, wanted))
        visit_folders(asker->names.runpath, asker->origin, follow_in_folder, wanted);
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(one, other);
}

/* Libraries may need each other in a circle. */
static bool is_first_request(const request *wanted)
{
    char *name = strdup(wanted->name);
    char **kept = name ? tsearch(name, wanted->followed, compare_names) : NULL;
    if (kept && *kept == name)
        return true;
    free(name);
    return false;
}

static void follow(const request *wanted)
{
    if (!is_first_request(wanted) || is_loaded(wanted->name))
        return;
    if (strchr(wanted->name, '/')) {
        char *path = expand(wanted->name, wanted->asker->origin);
        follow_file(wanted, path);
        free(path);
    } else if (library_is_renamed(wanted->name, UCP_ONLY)) {
        alias_load(wanted->name);
    } else {
        search_and_follow(wanted);
    }
}

typedef struct {
    uintptr_t address;
    const char *path; /* of the library that holds it; empty for the main program */
} owner_search;

static int find_owner(struct dl_phdr_info *loaded, size_t size, void *arg)
{
    (void)size;
    owner_search *search = arg;
    for (size_t i = 0; i < loaded->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[i];
        uintptr_t start = loaded->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz) {
            search->path = loaded->dlpi_name;
            return true;
        }
    }
    return false;
}

static void follow_from(const char *name, const void *caller)
{
    owner_search search = {(uintptr_t)caller, NULL};
    loaded_visit(find_owner, &search);

    object program, library;
    read_program(&program);
    bool in_library = object_read(&library, search.path, &program);

    void *followed = NULL;
    follow(&(request){name, in_library ? &library : &program, &followed});
    tdestroy(followed, free);
    object_release(&library);
    object_release(&program);
}

void lookahead_open(const char *name, const void *caller)
{
    int error = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (!is_loaded(name)) {
        list_library_path();
        follow_from(name, caller);
    }
    pthread_setcancelstate(cancellation, NULL);
    errno = error;
}

static int print_path(struct dl_phdr_info *loaded, size_t size, void *list)
{
    (void)size;
    return fprintf(list, "%s%c", loaded->dlpi_name, '\0') < 0;
}

/* The paths are copied first, since nothing may be loaded from inside dl_iterate_phdr(). */
void lookahead_loaded(void)
{
    list_library_path();

    char *paths = NULL;
    size_t size = 0;
    FILE *list = open_memstream(&paths, &size);
    if (!list)
        return;
    loaded_visit(print_path, list);
    fclose(list);

    for (size_t at = 0; paths && at < size; at += strlen(paths + at) + 1) {
        object library;
        object_read(&library, paths + at, NULL);
        object_list_folders(&library);
        object_release(&library);
    }
    free(paths);
}
