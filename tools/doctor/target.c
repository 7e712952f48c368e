#include "target.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "archive.h"
#include "packages.h"
#include "progress.h"
#include "ucx.h"

enum {
    DEEPEST = 128,
    NEIGHBOURHOOD_DEPTH = 3,
    NEIGHBOURHOOD_ENTRIES = 5000,
};

bool is_python_extension(image *file)
{
    return matches_any("*.so", file->path) && image_count_symbols(file, "PyInit_", true);
}

bool is_runtime(const char *name)
{
    return matches_any("libc.so* libm.so* libdl.so* librt.so* libpthread.so* libutil.so* "
                       "libresolv.so* libmvec.so* ld-linux* libgcc_s* libstdc++* libatomic*",
                       base_name(name));
}

static void file_under(table *names, const char *name, image *file)
{
    void **files = table_slot(names, name);
    if (!*files)
        *files = keep(sizeof(list));
    if (!list_has(*files, file))
        list_add(*files, file);
}

/* These hold libraries that exist only to be linked against. */
static bool is_for_linking(const char *path)
{
    return strstr(path, "/sysroot/") || strstr(path, "/stubs/");
}

static void add_file(target *to, list *files, image *file, const char *name)
{
    if (!file || (!file->dynamic_segment && !file->unreadable && to->kind != ONE_FILE))
        return;
    if (!table_get(&to->by_name, file->path)) {
        file_under(&to->by_name, file->path, file);
        list_add(files, file);
        for_each (const char, wanted, file->needed)
            *table_slot(&to->needed, wanted) = file;
    }
    file_under(&to->by_name, name, file);
    if (file->soname)
        file_under(&to->by_name, file->soname, file);
}

static void note_wreck(target *in, const file_entry *entry, const char *path)
{
    if (!entry->file && entry->is_wreck && matches_any("*.so *.so.[0-9] *.so.*[0-9]", path))
        list_add(&in->wrecks, phrase("%s", path));
}

typedef struct {
    target *to;
    list *files;
    size_t entries_left;
} walk;

/* A plug-in may have any name, as Node's do. Most of an environment's files are plainly not one. */
static bool may_be_plugin(const char *name)
{
    return !matches_any("*.py *.py[cix] *.h *.hpp *.js *.json *.txt *.html *.gz *.debug", name);
}

static void visit_file(walk *state, const char *path, const struct stat *status)
{
    target *to = state->to;
    const char *name = base_name(path);
    bool link = S_ISLNK(status->st_mode);
    bool is_marked = link || strstr(name, ".so") || (status->st_mode & S_IXUSR);
    if (!(link || S_ISREG(status->st_mode)) ||
        !(is_marked || (to->kind == FOLDER && may_be_plugin(name))))
        return;
    const file_entry *entry = files_open(path);
    if (!is_marked && !(entry->file && entry->file->needed.count && !image_is_program(entry->file)))
        return;
    if (entry->file && link && to->kind == FOLDER && !is_under(entry->file->path, to->path) &&
        !table_get(&to->links, entry->file->path))
        *table_slot(&to->links, entry->file->path) = (void *)phrase("%s", path);
    if (!link && to->kind == FOLDER)
        note_wreck(to, entry, path);
    add_file(to, state->files, entry->file, name);
    progress_show("Reading", state->files->count, 0);
}

static int is_ordinary(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Links to folders are not followed, so no loop can be entered. The order is the same each time. */
static bool walk_folder(walk *state, const char *folder, int depth) // NOLINT(misc-no-recursion)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_ordinary, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        struct stat status;
        const char *parent = strcmp(folder, "/") == 0 ? "" : folder;
        if (state->entries_left &&
            snprintf(path, sizeof path, "%s/%s", parent, entries[i]->d_name) < PATH_MAX &&
            lstat(path, &status) == 0) {
            state->entries_left--;
            if (!S_ISDIR(status.st_mode))
                visit_file(state, path, &status);
            else if (depth > 1 && !matches_any("sysroot stubs __pycache__", entries[i]->d_name) &&
                     !matches_any("/proc /sys /dev", path))
                walk_folder(state, path, depth - 1);
        }
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    return count >= 0;
}

static const char *open_folder(target *opened)
{
    opened->kind = FOLDER;
    if (!walk_folder(&(walk){opened, &opened->files, SIZE_MAX}, opened->path, DEEPEST))
        return strerror(errno);
    const char *python = phrase("%s/bin/python3", opened->path);
    opened->python = files_open(python)->file ? python : NULL;
    return NULL;
}

/* Members go where pip would put them, in an environment that has the wheel's path as its prefix.
 */
static void add_member(const char *name, void *bytes, size_t size, void *arg)
{
    target *wheel = arg;
    if (matches_any("*.dist-info/METADATA", name) && bytes) {
        for (const char *line = bytes; (line = strstr(line, "\nRequires-Dist:")); line++)
            wheel->requires_wheels |= !memmem(line, strcspn(line + 1, "\n"), "extra ==", 8);
    }
    const char *place = "lib/python3/site-packages/", *rest = name;
    const char *data = strstr(name, ".data/");
    if (data && !memchr(name, '/', (size_t)(data - name)) && strchr(data + 6, '/')) {
        place = starts_with(data, ".data/scripts/") ? "bin/"
                : starts_with(data, ".data/data/")  ? ""
                                                    : place;
        rest = strchr(data + 6, '/') + 1;
    }
    const char *path = phrase("%s/%s%s", wheel->path, place, rest);
    const char *shown = phrase("%s/%s", wheel->path, name);
    const file_entry *entry = files_add_member(path, shown, bytes, size);
    note_wreck(wheel, entry, shown);
    add_file(wheel, &wheel->files, entry->file, base_name(name));
    progress_show("Reading", wheel->files.count, 0);
}

static const char *open_file(target *opened, const char *given)
{
    size_t size;
    const char *start = files_map(opened->path, &size);
    if (!start || size < SELFMAG)
        return !start && errno ? strerror(errno)
                               : "it is not a program, a library, a folder or a wheel";
    if (memcmp(start, "PK", 2) == 0 || matches_any("*.whl", given)) {
        opened->kind = WHEEL;
        files_add_wheel(opened->path);
        return archive_read(opened->path, add_member, opened);
    }
    image *file = files_open(opened->path)->file;
    if (!file && memcmp(start, "#!", 2) == 0)
        return "it is a script; name its interpreter, or its environment's folder";
    if (!file)
        return memcmp(start, ELFMAG, SELFMAG) == 0
                   ? "its ELF header is damaged, or is not a program's or a library's"
                   : "it is not a program, a library, a folder or a wheel";
    char folder[PATH_MAX];
    if (realpath(folder_of(given), folder))
        *table_slot(&opened->links, file->path) = (void *)phrase("%s/%s", folder, base_name(given));
    add_file(opened, &opened->files, file, base_name(given));
    return NULL;
}

const char *target_open(target *opened, const char *path)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return strerror(errno);
    *opened = (target){.kind = ONE_FILE, .path = phrase("%s", real)};
    return files_is_folder(real) ? open_folder(opened) : open_file(opened, path);
}

const char *target_path_to(const target *in, const image *file)
{
    const char *link = table_get(&in->links, file->path);
    return link ? link : file->path;
}

bool target_has(const target *in, const image *file)
{
    return in->kind == ONE_FILE ? file == in->files.items[0]
                                : in->kind == RUNNING || table_get(&in->by_name, file->path);
}

bool target_links(const target *in, const image *library)
{
    return in->kind != ONE_FILE && table_get(&in->needed, image_name(library));
}

size_t target_count_users(target *in, const char *symbol_name)
{
    bool is_counted = in->users.count;
    for (size_t i = 0; !is_counted && i < in->files.count; i++) {
        const symbol_table *symbols = image_symbols(in->files.items[i]);
        for_each (const symbol, import, symbols->imports) {
            void **count = table_slot(&in->users, import->name);
            *count = (void *)((uintptr_t)*count + 1);
        }
    }
    return (uintptr_t)table_get(&in->users, symbol_name);
}

/* How a copy of a library stands to the file that needs it. A later value is a closer tie. */
typedef enum {
    FERRULES, /* it is there to replace UCX when asked, and was shipped with no other package */
    FOREIGN,  /* private to another Python package */
    SHARED,
    IMPORTED, /* in a Python package that the asker's imports */
    SAME_PACKAGE,
} tie;

static tie tie_between(image *copy, const image *asker)
{
    package *owner = package_of(copy), *user = package_of(asker);
    if (is_ferrule(copy))
        return is_under(asker->path, folder_of(copy->path)) ? SAME_PACKAGE : FERRULES;
    if (owner && owner == user)
        return SAME_PACKAGE;
    if (!owner || !user || !owner->site)
        return SHARED;
    if (package_imports_file(user, copy))
        return IMPORTED;
    return strcmp(folder_of(copy->path), phrase("%s/lib", owner->prefix)) == 0 ? SHARED : FOREIGN;
}

/* The closest tie wins, then the nearest folder, then the file that has the very name. */
static image *find_library(const target *in, const char *name, const image *asker, tie loosest)
{
    const list *files = table_get(&in->by_name, name);
    image *best = NULL;
    size_t best_rank = 0;
    for (size_t i = 0; files && i < files->count; i++) {
        image *file = files->items[i];
        if (!image_suits(file, asker) || image_is_program(file) || is_for_linking(file->path))
            continue;
        tie bond = tie_between(file, asker);
        size_t rank = 2 * ((size_t)bond * PATH_MAX + folders_in_common(file->path, asker->path)) +
                      (strcmp(base_name(file->path), name) == 0);
        if (bond >= loosest && (!best || rank > best_rank)) {
            best = file;
            best_rank = rank;
        }
    }
    return best;
}

image *target_ships(const target *in, const char *name, const image *asker)
{
    return in->kind == ONE_FILE ? NULL : find_library(in, name, asker, SHARED);
}

const list *target_company(target *in)
{
    if (in->kind != ONE_FILE)
        return &in->files;
    if (!in->has_neighbours) {
        in->has_neighbours = true;
        const char *folder = folder_of(target_path_to(in, in->files.items[0]));
        walk around = {in, &in->neighbours, NEIGHBOURHOOD_ENTRIES};
        walk_folder(&around, folder, NEIGHBOURHOOD_DEPTH - 1);
        if (!matches_any("/ /tmp /home", folder_of(folder)))
            walk_folder(&around, folder_of(folder), NEIGHBOURHOOD_DEPTH);
    }
    return &in->neighbours;
}

image *target_nearby(target *in, const char *name, const image *asker)
{
    target_company(in);
    return find_library(in, name, asker, FERRULES);
}
