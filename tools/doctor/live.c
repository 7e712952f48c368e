/* A running process, from what it has mapped. It is not stopped, traced or signalled. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "process.h"

static const char deleted[] = " (deleted)";

/* Its files are reached through its own root, in case it is in a container. */
static void add_mapping(process *loaded, int pid, const char *line, list *replaced_files)
{
    char range[40], access[8];
    int start = 0;
    if (sscanf(line, "%39s %7s %*s %*s %*s %n", range, access, &start) != 2 || !start ||
        line[start] != '/' || access[2] != 'x')
        return;
    const char *path = phrase("%.*s", (int)strcspn(line + start, "\n"), line + start);
    const char *way = phrase("/proc/%d/root%s", pid, path);
    if (matches_any("*(deleted)", path)) {
        path = phrase("%.*s", (int)(strlen(path) - strlen(deleted)), path);
        way = phrase("/proc/%d/map_files/%s", pid, range + strspn(range, "0"));
        if (strstr(path, ".so") && !starts_with(path, "/memfd:"))
            list_add(replaced_files, path);
    }
    image *file = files_open_as(way, path)->file;
    if (file && !process_object_of(loaded, file))
        list_add(&process_add(loaded, file, path, NULL, MAPPED)->names, base_name(path));
}

static bool is_loaded_by(const object *one, const object *ancestor)
{
    while (one && one != ancestor)
        one = one->loader;
    return one;
}

static void connect_needs(process *loaded, object *asker)
{
    for_each (const char, name, asker->file->needed) {
        object *found = process_find(loaded, base_name(name));
        if (!found)
            continue;
        need *wanted = allocate(1, sizeof *wanted);
        *wanted = (need){.name = name, .by = asker, .found = found};
        list_add(&asker->needs, wanted);
        if (!found->loader && !is_loaded_by(asker, found))
            found->loader = asker;
    }
}

const char *process_read_running(process *loaded, int pid, list *replaced_files)
{
    *loaded = (process){.is_running = true};
    FILE *maps = fopen(phrase("/proc/%d/maps", pid), "re");
    if (!maps)
        return errno == ENOENT ? "there is no such process" : strerror(errno);
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, maps) > 0;)
        add_mapping(loaded, pid, line, replaced_files);
    free(line);
    fclose(maps);
    if (!loaded->objects.count)
        return "it has no program that can be read";

    loaded->root = loaded->objects.items[0];
    for_each (object, one, loaded->objects) {
        if (image_is_program(one->file))
            loaded->root = one;
    }
    connect_needs(loaded, loaded->root);
    for_each (object, one, loaded->objects) {
        if (one != loaded->root)
            connect_needs(loaded, one);
    }
    return NULL;
}
