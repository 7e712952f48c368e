#include "packages.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <jansson.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files.h"
#include "python.h"

static table by_path;   /* the package of each file */
static table by_record; /* each package, under its record */
static table projects;  /* the Python packages, under project_key() */
static table libraries; /* lists of paths, under the names of the files */

static void add_file(const char *name, void *arg)
{
    package *owner = arg;
    const char *base = owner->site ? owner->site : owner->prefix;
    const char *path = tidy_path(*name == '/' ? name : phrase("%s/%s", base, name));
    list_add(&owner->files, path);
    void **known = table_slot(&by_path, path);
    if (!*known)
        *known = owner;
    if (strstr(base_name(path), ".so")) {
        void **paths = table_slot(&libraries, base_name(path));
        list_add(*paths ? *paths : (*paths = keep(sizeof(list))), path);
    }
}

/* conda */

static const char *text_field(const json_t *json, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(json, key));
    return text ? phrase("%s", text) : otherwise;
}

static const char *ucx_among(const json_t *requirements)
{
    for (size_t i = 0; i < json_array_size(requirements); i++) {
        const char *text = json_string_value(json_array_get(requirements, i));
        if (text && starts_with(text, "ucx >="))
            return phrase("%s", text + strlen("ucx >="));
    }
    return NULL;
}

/* A damaged record lists no files. */
static void read_conda_record(package *read)
{
    size_t size;
    char *bytes = files_map(read->record, &size);
    if (!bytes)
        return;
    json_t *json = json_loadb(bytes, size, 0, NULL), *files = json_object_get(json, "files");
    munmap(bytes, size);
    read->prefix = folder_of(folder_of(read->record));
    read->name = text_field(json, "name", "");
    read->version = text_field(json, "version", "");
    read->build = text_field(json, "build", NULL);
    read->oldest_ucx = ucx_among(json_object_get(json, "depends"));
    if (!read->oldest_ucx)
        read->oldest_ucx = ucx_among(json_object_get(json, "constrains"));
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_value(json_array_get(files, i));
        if (name)
            add_file(name, read);
    }
    json_decref(json);
}

/* pip */

/* In a project's name, neither case nor the choice among ".", "-" and "_" counts. */
static const char *project_key(const char *site, const char *name)
{
    char *key = (char *)phrase("%s/%s", site, name);
    for (char *at = key + strlen(site) + 1; *at; at++)
        *at = (char)(strchr(".-", *at) ? '_' : tolower((unsigned char)*at));
    return key;
}

/* The folder is named NAME-VERSION.dist-info. `pip install --target` puts bin/ beside it. */
static void read_dist_info(package *read)
{
    const char *label = base_name(read->record);
    label = phrase("%.*s", (int)(strlen(label) - strlen(".dist-info")), label);
    const char *dash = strrchr(label, '-');
    read->name = dash ? phrase("%.*s", (int)(dash - label), label) : label;
    read->version = dash ? dash + 1 : "";
    read->site = folder_of(read->record);
    read->prefix = matches_any("*/lib*/python*/*-packages", read->site)
                       ? folder_of(folder_of(folder_of(read->site)))
                       : read->site;
    *table_slot(&projects, project_key(read->site, read->name)) = read;

    size_t size;
    char *bytes = files_map(phrase("%s/RECORD", read->record), &size);
    if (bytes) {
        python_read_record(bytes, size, add_file, read);
        munmap(bytes, size);
    }
}

/* Finding the records */

static void read_records(const char *folder, const char *pattern, void (*read)(package *))
{
    char *escaped = keep(2 * strlen(folder) + 1), *end = escaped;
    for (const char *at = folder; *at; *end++ = *at++) {
        if (strchr("*?[\\", *at))
            *end++ = '\\';
    }
    glob_t paths;
    if (glob(phrase("%s/%s", escaped, pattern), 0, NULL, &paths) != 0)
        return;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        if (table_get(&by_record, paths.gl_pathv[i]))
            continue;
        package *found = *table_slot(&by_record, paths.gl_pathv[i]) = keep(sizeof *found);
        found->record = phrase("%s", paths.gl_pathv[i]);
        read(found);
    }
    globfree(&paths);
}

/*
 * Reads the records in the folder and in those above it, once. conda's come first, and so win: a
 * Python package from conda has a .dist-info folder too.
 */
static void read_records_above(const char *folder) // NOLINT(misc-no-recursion)
{
    static table seen;
    if (strlen(folder) <= 1 || table_get(&seen, folder))
        return;
    *table_slot(&seen, folder) = &seen;
    read_records_above(folder_of(folder));
    read_records(folder, "conda-meta/*.json", read_conda_record);
    read_records(folder, "lib/python*/site-packages/*.dist-info", read_dist_info);
    read_records(folder, "*.dist-info", read_dist_info);
}

package *package_at(const char *path)
{
    if (!table_get(&by_path, path))
        read_records_above(folder_of(path));
    return table_get(&by_path, path);
}

package *package_of(const image *file)
{
    return package_at(file->path);
}

package *package_that_lost(const char *library, const image *asker)
{
    const package *home = package_of(asker);
    const list *paths = table_get(&libraries, library);
    for (size_t i = 0; home && paths && i < paths->count; i++) {
        package *owner = table_get(&by_path, paths->items[i]);
        if (strcmp(owner->prefix, home->prefix) == 0 && access(paths->items[i], F_OK) != 0 &&
            errno == ENOENT)
            return owner;
    }
    return NULL;
}

/* What a package counts on */

static void add_word(const char *word, void *words)
{
    *table_slot(words, word) = words;
}

static void read_imports(package *importer)
{
    importer->has_imports = true;
    for_each (const char, path, importer->files) {
        size_t size;
        char *bytes = matches_any("*.py", path) ? files_map(path, &size) : NULL;
        if (!bytes)
            continue;
        python_read_imports(bytes, size, false, add_word, &importer->imports);
        python_read_imports(bytes, size, true, add_word, &importer->unconditional_imports);
        munmap(bytes, size);
    }
}

bool package_imports(package *importer, const char *name, bool unconditionally)
{
    if (!importer->has_imports)
        read_imports(importer);
    return table_get(unconditionally ? &importer->unconditional_imports : &importer->imports, name);
}

bool package_imports_file(package *importer, const image *file)
{
    const package *owner = package_of(file);
    if (!owner || !owner->site || !is_under(file->path, owner->site))
        return false;
    const char *top = file->path + strlen(owner->site) + 1;
    return package_imports(importer, phrase("%.*s", (int)strcspn(top, "/."), top), false);
}

static void add_name(const char *name, void *names)
{
    list_add(names, phrase("%s", name));
}

bool package_lacks_requirement(const package *dependent, const char *word)
{
    size_t size;
    char *bytes = files_map(phrase("%s/METADATA", dependent->record), &size);
    if (!bytes)
        return false;
    list required = {0};
    python_read_requirements(bytes, size, add_name, &required);
    munmap(bytes, size);
    bool lacks = false;
    for_each (const char, name, required)
        lacks |=
            strcasestr(name, word) && !table_get(&projects, project_key(dependent->site, name));
    list_free(&required);
    return lacks;
}
