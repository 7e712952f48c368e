/*
 * A UCX that is older than its client. UCX has no symbol versions and its sonames never change, so
 * the loader cannot tell. But ucp_get_version() stores the library's version, and the client passes
 * its own to ucp_init_version().
 */
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "ucx.h"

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

static version from_conda(const image *file, bool of_its_ucx)
{
    const package *owner = package_of(file);
    const char *text = !owner || owner->site ? NULL
                       : of_its_ucx          ? owner->oldest_ucx
                                             : owner->version;
    return text ? parse_version(text, phrase("conda's record %s", base_name(owner->record)))
                : (version){0};
}

static version library_version(image *library)
{
    call_constants stored;
    image *beside = files_open(phrase("%s/libucp.so.0", folder_of(library->path)))->file;
    if (image_stores(library, "ucp_get_version", &stored) ||
        (beside && image_stores(beside, "ucp_get_version", &stored))) /* for libuct */
        return (version){stored.first, stored.second, "its code"};
    return from_conda(library, false);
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
        found = from_conda(client, true);
    const char *folder = folder_of(client->path);
    for (size_t i = 0; !found.evidence && i < target_company(exam->target)->count; i++) {
        image *other = target_company(exam->target)->items[i];
        if (!strcmp(folder_of(other->path), folder) &&
            !strncmp(base_name(other->path), base_name(client->path), 4))
            found = from_code(other);
    }
    return found;
}

/* Reading code is slow, and the same pair meets in many processes. */
static const version *versions_of(const examination *exam, image *client, image *library)
{
    static table known;
    const char *key = phrase("%p %p", (void *)client, (void *)library);
    version *pair = table_get(&known, key);
    if (!pair) {
        pair = *table_slot(&known, key) = keep(2 * sizeof *pair);
        pair[0] = library_version(library);
        pair[1] = pair[0].evidence ? client_version(exam, client) : pair[0];
    }
    return pair;
}

static void check_client(const examination *exam, const object *client, const object *library)
{
    const version *pair = versions_of(exam, client->file, library->file);
    version have = pair[0], want = pair[1];
    if (!want.evidence || !is_older(have, want))
        return;

    /* UCT's header walks an array inline, and the size of its entries changed in 1.16. */
    version changed = {1, 16, NULL};
    bool crashes = image_count_symbols(client->file, "uct_worker_", false) &&
                   is_older(have, changed) && !is_older(want, changed);
    finding *found = findings_note(
        exam->found,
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
                                 (int)want.major, (int)want.minor),
                  .is_about_ucx = true,
                  .meant = other_copy(exam, client, library),
                  .preloaded = library->route == PRELOADED ? library->file : NULL},
        client);
    if (is_ferrule(library->file)) {
        found->is_for_packagers = true;
        found->cure = phrase(
            "Nothing, unless it uses what UCX added after %d.%d; then run it without Ferrule.",
            (int)have.major, (int)have.minor);
    }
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
