/* Where glibc's loader looks for a library, in its order. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"
#include "process.h"

/* The length of $NAME or ${NAME} at the start of the text, or zero. */
static size_t token_length(const char *text, const char *name)
{
    bool braced = text[1] == '{';
    const char *start = text + 1 + braced;
    size_t length = strlen(name);
    if (strncmp(start, name, length) != 0)
        return 0;
    if (braced)
        return start[length] == '}' ? length + 3 : 0;
    return isalnum((unsigned char)start[length]) || start[length] == '_' ? 0 : length + 1;
}

/* Returns false if the result is too long to be a path. */
static bool expand(const char *text, size_t length, const object *owner, char out[PATH_MAX])
{
    const char *const tokens[][2] = {{"ORIGIN", owner->origin},
                                     {"LIB", machine_lib(owner->file)},
                                     {"PLATFORM", machine_platform()}};
    size_t used = 0;
    for (size_t at = 0; at < length && used < PATH_MAX;) {
        size_t taken = 0;
        for (size_t i = 0; text[at] == '$' && !taken && i < LENGTH(tokens); i++) {
            if ((taken = token_length(text + at, tokens[i][0])))
                used += (size_t)snprintf(out + used, PATH_MAX - used, "%s", tokens[i][1]);
        }
        if (!taken)
            out[used++] = text[at];
        at += taken ? taken : 1;
    }
    if (used >= PATH_MAX - 1)
        return false;
    if (!used) /* an empty entry is the current folder */
        out[used++] = '.';
    out[used] = '\0';
    return true;
}

typedef struct {
    const object *asker;
    const char *name;
    search_result result;
} search;

/* A file for another machine is passed over. Any other that opens ends the search, even junk. */
static bool try_file(search *wanted, const char *path)
{
    const file_entry *entry = files_open(path);
    if (entry->error)
        return false;
    if (entry->file && !image_suits(entry->file, wanted->asker->file)) {
        wanted->result.skipped = entry->file->shown;
        return false;
    }
    wanted->result.path = phrase("%s", path);
    return true;
}

static bool try_folder(search *wanted, const char *folder)
{
    if (!files_is_folder(folder))
        return false;
    for_each (const char, subfolder, *machine_subfolders()) {
        char path[2 * PATH_MAX];
        int length = snprintf(path, sizeof path, "%s/%s", folder, subfolder);
        if (*subfolder && !files_is_folder(path))
            continue;
        snprintf(path + length, sizeof path - (size_t)length, "%s", wanted->name);
        if (try_file(wanted, path))
            return true;
    }
    return false;
}

static bool try_folders(search *wanted, const char *folders, const object *owner, route how)
{
    const char *separators = how == BY_LIBRARY_PATH ? ":;" : ":";
    wanted->result.route = how;
    wanted->result.path_owner = owner;
    for (const char *at = folders && *folders ? folders : NULL; at;) {
        char folder[PATH_MAX];
        size_t length = strcspn(at, separators);
        if (expand(at, length, owner, folder) && try_folder(wanted, folder))
            return true;
        at = at[length] ? at + length + 1 : NULL;
    }
    return false;
}

/* RPATH is inherited from each loader in turn, unless the asker itself has a RUNPATH. */
static bool try_rpaths(search *wanted)
{
    for (const object *owner = wanted->asker; owner && !wanted->asker->file->runpath;
         owner = owner->loader) {
        if (try_folders(wanted, owner->file->rpath, owner, BY_RPATH))
            return true;
    }
    return false;
}

static bool is_in_system_folder(const image *asker, const char *path)
{
    for_each (const char, folder, *machine_system_folders(asker)) {
        if (is_under(path, folder))
            return true;
    }
    return false;
}

static bool try_system(search *wanted)
{
    const image *asker = wanted->asker->file;
    wanted->result.route = BY_CACHE;
    for_each (const char, path, *machine_cached(wanted->name)) {
        if (!(asker->skips_system_folders && is_in_system_folder(asker, path)) &&
            try_file(wanted, path))
            return true;
    }
    wanted->result.route = BY_DEFAULT;
    for_each (const char, folder, *machine_system_folders(asker)) {
        if (!asker->skips_system_folders && try_folder(wanted, folder))
            return true;
    }
    return false;
}

search_result search_library(const process *loaded, const object *asker, const char *name)
{
    search wanted = {asker, name, {.route = BY_PATH}};
    for_each (const image, file, loaded->provided) {
        if (strcmp(image_name(file), name) == 0)
            return (search_result){.path = file->path, .route = PROVIDED};
    }
    char path[PATH_MAX];
    if (strchr(name, '/')) {
        if (expand(name, strlen(name), asker, path))
            try_file(&wanted, path);
    } else if (!try_rpaths(&wanted) &&
               !try_folders(&wanted, loaded->library_path, loaded->objects.items[0],
                            BY_LIBRARY_PATH) &&
               !try_folders(&wanted, asker->file->runpath, asker, BY_RUNPATH)) {
        try_system(&wanted);
    }
    return wanted.result;
}

static const char *run_path_of(const object *asker)
{
    return asker->file->runpath ? asker->file->runpath : asker->file->rpath;
}

search_result search_own_path(const object *asker, const char *name)
{
    search wanted = {asker, name, {0}};
    try_folders(&wanted, run_path_of(asker), asker, BY_RUNPATH);
    return wanted.result;
}

const char *dead_run_path(const object *asker)
{
    for (const char *at = run_path_of(asker); at && *at;) {
        char folder[PATH_MAX];
        size_t length = strcspn(at, ":");
        if (!expand(at, length, asker, folder) || !files_is_folder(folder))
            return phrase("%.*s", (int)length, at);
        at += length + (at[length] == ':');
    }
    return NULL;
}

const char *describe_route(const object *chosen)
{
    static const char *const routes[] = {
        [GIVEN] = "the command line",
        [INTERPRETER] = "the program's interpreter",
        [PRELOADED] = "preloading",
        [BY_PATH] = "its full path",
        [BY_LIBRARY_PATH] = "LD_LIBRARY_PATH",
        [BY_CACHE] = "the loader's cache",
        [BY_DEFAULT] = "the system's folders",
        [PROVIDED] = "whatever opens it",
        [MAPPED] = "the process's mappings",
    };
    if (chosen->route != BY_RPATH && chosen->route != BY_RUNPATH)
        return routes[chosen->route];
    return phrase("the %s of %s", chosen->route == BY_RPATH ? "RPATH" : "RUNPATH",
                  base_name(chosen->path_owner->path));
}
