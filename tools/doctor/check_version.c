/*
 * A UCX that is older than its client. UCX has no symbol versions and its sonames never change, so
 * the loader cannot tell. But ucp_get_version() stores the library's version, and the client passes
 * its own to ucp_init_version().
 */
#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

enum {
    MOST_CALLS = 8
};

typedef struct {
    int64_t major, minor;
    const char *evidence; /* null if the version is not known */
} version;

static bool is_older(version one, version other)
{
    return one.major != other.major ? one.major < other.major : one.minor < other.minor;
}

static version parse_version(const char *text, const char *evidence)
{
    char *rest;
    long major = strtol(text, &rest, 10);
    if (rest == text || *rest != '.')
        return (version){0};
    return (version){major, strtol(rest + 1, NULL, 10), evidence};
}

/* What conda knows of a package. */
typedef struct {
    version own, ucx_wanted;
} conda_record;

static version ucx_among(const json_t *requirements, const char *evidence)
{
    for (size_t i = 0; i < json_array_size(requirements); i++) {
        const char *text = json_string_value(json_array_get(requirements, i));
        if (text && starts_with(text, "ucx >="))
            return parse_version(text + strlen("ucx >="), evidence);
    }
    return (version){0};
}

/* Enters the record under the path of each file that it lists. A damaged record lists none. */
static void read_record(const char *path, const char *prefix, table *records)
{
    size_t size;
    const char *bytes = files_map(path, &size);
    json_t *json = json_loadb(bytes, size, 0, NULL), *files = json_object_get(json, "files");
    const char *evidence = phrase("conda's record %s", base_name(path));
    const char *own = json_string_value(json_object_get(json, "version"));
    conda_record *record = keep(sizeof *record);
    record->own = parse_version(own ? own : "", evidence);
    record->ucx_wanted = ucx_among(json_object_get(json, "depends"), evidence);
    if (!record->ucx_wanted.evidence)
        record->ucx_wanted = ucx_among(json_object_get(json, "constrains"), evidence);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_value(json_array_get(files, i));
        if (name)
            *table_slot(records, phrase("%s/%s", prefix, name)) = record;
    }
    json_decref(json);
}

/* The records of a large environment take long to parse, so each is read once. */
static conda_record from_conda(const image *file)
{
    static table prefixes, records;
    const char *prefix = folder_of(file->path);
    while (strcmp(prefix, "/") != 0 && !files_is_folder(phrase("%s/conda-meta", prefix)))
        prefix = folder_of(prefix);
    glob_t paths;
    if (strcmp(prefix, "/") != 0 && !strpbrk(prefix, "*?[\\") && !table_get(&prefixes, prefix) &&
        glob(phrase("%s/conda-meta/*.json", prefix), 0, NULL, &paths) == 0) {
        *table_slot(&prefixes, prefix) = &records;
        for (size_t i = 0; i < paths.gl_pathc; i++)
            read_record(paths.gl_pathv[i], prefix, &records);
        globfree(&paths);
    }
    const conda_record *record = table_get(&records, file->path);
    return record ? *record : (conda_record){0};
}

static version library_version(image *library)
{
    call_constants stored;
    image *beside = files_open(phrase("%s/libucp.so.0", folder_of(library->path)))->file;
    if (image_stores(library, "ucp_get_version", &stored) ||
        (beside && image_stores(beside, "ucp_get_version", &stored))) /* for libuct */
        return (version){stored.first, stored.second, "its code"};
    return from_conda(library).own;
}

static version from_code(image *client)
{
    call_constants calls[MOST_CALLS];
    size_t count = image_calls(client, "ucp_init_version", calls, MOST_CALLS);
    for (size_t i = 0; i < count; i++) {
        if (calls[i].first == 1 && calls[i].second >= 0)
            return (version){1, calls[i].second, phrase("the code of %s", base_name(client->path))};
    }
    return (version){0};
}

/* A component that never calls ucp_init() was built together with its neighbours that do. */
static version client_version(const examination *exam, image *client)
{
    version found = from_code(client);
    if (!found.evidence)
        found = from_conda(client).ucx_wanted;
    const char *folder = folder_of(client->path);
    for (size_t i = 0; !found.evidence && i < target_company(exam->target)->count; i++) {
        image *other = target_company(exam->target)->items[i];
        if (!strcmp(folder_of(other->path), folder) &&
            !strncmp(base_name(other->path), base_name(client->path), 4))
            found = from_code(other);
    }
    return found;
}

static void check_client(const examination *exam, const object *client, const object *library)
{
    static table seen;
    void **mark = table_slot(&seen, phrase("%p %p", (void *)client->file, (void *)library->file));
    if (*mark)
        return;
    *mark = &seen;
    version have = library_version(library->file);
    version want = have.evidence ? client_version(exam, client->file) : have;
    if (!want.evidence || !is_older(have, want))
        return;

    /* UCT's header walks an array inline, and the size of its entries changed in 1.16. */
    version changed = {1, 16, NULL};
    bool crashes = image_count_symbols(client->file, "uct_worker_", false) &&
                   is_older(have, changed) && !is_older(want, changed);
    findings_add(
        (finding){.severity = crashes ? ERROR : WARNING,
                  .kind = "older-ucx",
                  .subject = folder_of(library->file->shown),
                  .summary =
                      phrase("%s was built for UCX %d.%d, but gets %d.%d", base_name(client->path),
                             (int)want.major, (int)want.minor, (int)have.major, (int)have.minor),
                  .why = phrase("That is %s. The version wanted is from %s.",
                                describe_choice(library), want.evidence),
                  .consequence = crashes ? "It crashes as soon as it makes progress through UCT, "
                                           "whose inline code changed its layout in 1.16."
                                         : "Though its symbols may resolve, it can pass fields and "
                                           "flags that this UCX does not know.",
                  .cure = phrase("Install UCX %d.%d or later beside it, or start it with `ferrule "
                                 "run`.",
                                 (int)want.major, (int)want.minor)},
        client);
}

void check_ucx_version(const examination *exam)
{
    for_each (const object, client, exam->objects) {
        if (matches_any("libuc[ptsm].so* libuc[ptsm]_* libuc[ptsm]-*", base_name(client->path)))
            continue;
        for_each (const need, wanted, client->needs) {
            if (wanted->found && (image_export(wanted->found->file, "ucp_get_version") ||
                                  matches_any("libuct.so*", wanted->name)))
                check_client(exam, client, wanted->found);
        }
    }
}
