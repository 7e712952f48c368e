#include "process.h"

#include <stdlib.h>
#include <string.h>

#include "libraries.h"
#include "machine.h"

#if defined __x86_64__
#define USUAL_INTERPRETER "/lib64/ld-linux-x86-64.so.2"
#else
#define USUAL_INTERPRETER "/lib/ld-linux-aarch64.so.1"
#endif

loader_settings process_settings;

object *process_add(process *loaded, image *file, const char *path, object *loader, route how)
{
    object *added = allocate(1, sizeof *added);
    /* The kernel tells the loader where a program really is. A library is where it was found. */
    const char *origin = folder_of(image_is_program(file) ? file->path : path);
    *added = (object){.file = file, .path = path, .origin = origin, .loader = loader, .route = how};
    list_add(&loaded->objects, added);
    return added;
}

object *process_find(const process *loaded, const char *name)
{
    for_each (object, one, loaded->objects) {
        if (one->file->soname && strcmp(one->file->soname, name) == 0)
            return one;
        for_each (const char, alias, one->names) {
            if (strcmp(alias, name) == 0)
                return one;
        }
    }
    return NULL;
}

object *process_object_of(const process *loaded, const image *file)
{
    for_each (object, one, loaded->objects) {
        if (one->file == file ||
            (file->inode && one->file->inode == file->inode && one->file->device == file->device))
            return one;
    }
    return NULL;
}

object *process_stand_in(const process *loaded, const char *name)
{
    const char *soname = loaded->ferrule ? library_replacing(name, loaded->ucp_only) : NULL;
    return soname ? process_find(loaded, soname) : NULL;
}

static need *satisfy(process *loaded, object *asker, const char *name)
{
    need *wanted = allocate(1, sizeof *wanted);
    *wanted = (need){.name = name, .by = asker, .found = process_find(loaded, name)};
    object *stand_in = wanted->found ? NULL : process_stand_in(loaded, name);
    /* The loader must find a program's own libraries before `ferrule run` can replace them. */
    bool is_starting = !loaded->first && image_is_program(loaded->root->file);
    if (stand_in && (!is_starting || search_library(loaded, asker, name).path))
        wanted->found = stand_in;
    if (wanted->found)
        return wanted;

    search_result result = search_library(loaded, asker, name);
    image *file = result.path ? files_open(result.path)->file : NULL;
    wanted->skipped = result.skipped;
    if (!file || file->header.e_type == ET_EXEC || (image_entry(file, DT_FLAGS_1) & DF_1_PIE)) {
        wanted->refused = result.path;
        return wanted;
    }
    wanted->found = process_object_of(loaded, file);
    if (!wanted->found) {
        wanted->found = process_add(loaded, file, result.path, asker, result.route);
        wanted->found->path_owner = result.path_owner;
    }
    list_add(&wanted->found->names, name);
    return wanted;
}

/* The list grows as it is walked, which makes the order breadth first. */
static void load_needs(process *loaded, size_t first)
{
    for (size_t i = first; i < loaded->objects.count; i++) {
        object *asker = loaded->objects.items[i];
        for_each (const char, name, asker->file->needed)
            list_add(&asker->needs, satisfy(loaded, asker, name));
    }
}

/* The loader only warns of one that is missing. */
static void preload_one(process *loaded, object *program, const char *name)
{
    size_t before = loaded->objects.count;
    need *wanted = satisfy(loaded, program, name);
    if (loaded->objects.count > before)
        wanted->found->route = PRELOADED;
    if (wanted->found && matches_any("libferrule_run.so libferrule_run_ucp.so", base_name(name))) {
        loaded->ferrule = folder_of(wanted->found->file->path);
        loaded->ucp_only = strcmp(base_name(name), "libferrule_run.so") != 0;
    }
    free(wanted);
}

static void preload(process *loaded, object *program, const char *names)
{
    static const char separators[] = ": \t\n";
    for (size_t length; names && *(names += strspn(names, separators)); names += length) {
        length = strcspn(names, separators);
        preload_one(loaded, program, phrase("%.*s", (int)length, names));
    }
}

static void preload_ferrule(process *loaded, object *program, const char *folder)
{
    static const char *const names[] = {"libucp.so.0", "libucs.so.0",        "libuct.so.0",
                                        "libucm.so.0", "libucs_signal.so.0", "libferrule_run.so"};
    for (size_t i = 0; folder && i < LENGTH(names); i++)
        preload_one(loaded, program, phrase("%s/%s", folder, names[i]));
}

static void add_interpreter(process *loaded, object *program)
{
    bool own = image_is_program(program->file) && program->file->interpreter;
    const char *path = own ? program->file->interpreter : USUAL_INTERPRETER;
    image *file = files_open(path)->file;
    if (file && image_suits(file, program->file)) {
        if (file != program->file)
            list_add(&process_add(loaded, file, path, program, INTERPRETER)->names, path);
    } else if (own) {
        need *missing = allocate(1, sizeof *missing);
        *missing = (need){.name = path, .by = program};
        list_add(&program->needs, missing);
    }
}

void process_load(process *loaded, const char *path, const char *host,
                  const loader_settings *settings)
{
    const char *start = host ? host : path;
    *loaded = (process){.provided = settings->provided};
    object *first = loaded->root = process_add(loaded, files_open(start)->file, start, NULL, GIVEN);
    if (!first->file->dynamic_segment ||
        (image_is_program(first->file) && !first->file->interpreter))
        return;

    if (!first->file->is_privileged)
        loaded->library_path = settings->library_path;
    add_interpreter(loaded, first);
    if (!first->file->is_privileged) {
        preload_ferrule(loaded, first, settings->ferrule);
        preload(loaded, first, settings->preload);
    }
    preload(loaded, first, machine_preloads());
    load_needs(loaded, 0);
    if (host) {
        loaded->first = loaded->objects.count;
        loaded->root = process_add(loaded, files_open(path)->file, path, first, GIVEN);
        load_needs(loaded, loaded->first);
    }
}

void process_free(process *loaded)
{
    for_each (object, one, loaded->objects) {
        for_each (need, wanted, one->needs)
            free(wanted);
        list_free(&one->needs);
        list_free(&one->names);
        free(one);
    }
    list_free(&loaded->objects);
}
