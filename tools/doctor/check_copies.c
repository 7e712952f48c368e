/* The wrong copy of a library, a family from two installations, and two copies at once. */
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "ucx.h"

/* Two files with the same bytes are as good as one. */
static bool differ(const image *one, const image *other)
{
    return one != other &&
           (one->size != other->size || memcmp(one->bytes, other->bytes, one->size) != 0);
}

static const char *why_it_won(const need *wanted)
{
    const object *winner = wanted->found;
    if (winner->route == PRELOADED || winner->route == MAPPED || winner->loader == wanted->by ||
        !winner->loader)
        return phrase("It gets %s.", describe_choice(winner));
    return phrase("It gets %s, which %s had loaded first under that name.", describe_choice(winner),
                  base_name(winner->loader->path));
}

static const char *how_to_win(const need *wanted, const image *meant)
{
    const object *winner = wanted->found;
    if (winner->route == PRELOADED)
        return "Take the other copy out of LD_PRELOAD.";
    if (winner->route == BY_LIBRARY_PATH)
        return phrase("Take %s off LD_LIBRARY_PATH; or link with -Wl,--disable-new-dtags, since "
                      "RPATH outranks it.",
                      winner->origin);
    if (winner->loader && winner->loader != wanted->by)
        return phrase("Make %s use %s too, or load that copy first.",
                      base_name(winner->loader->path), meant->shown);
    return phrase("Put the folder of %s first on the run path of %s.", meant->shown,
                  base_name(wanted->by->path));
}

/* The copy that the asker's makers had in mind, if anything shows which. */
static image *copy_meant(const examination *exam, const need *wanted, bool *is_sibling)
{
    const object *asker = wanted->by;
    const char *beside = phrase("%s/%s", folder_of(asker->file->path), wanted->name);
    image *sibling = image_is_program(asker->file) ? NULL : files_open(beside)->file;
    *is_sibling = sibling && image_suits(sibling, asker->file);
    if (*is_sibling)
        return sibling;
    const char *own = search_own_path(asker, wanted->name).path;
    if (own)
        return files_open(own)->file;
    if (!target_has(exam->target, asker->file))
        return NULL;
    image *shipped = target_ships(exam->target, wanted->name, asker->file);
    if (!shipped || !target_has(exam->target, wanted->found->file))
        return shipped;
    /* Of two copies in the target, only a package's record says which is whose. */
    const package *home = package_of(asker->file);
    return home && home == package_of(shipped) && home != package_of(wanted->found->file) ? shipped
                                                                                          : NULL;
}

static void check_need(const examination *exam, const need *wanted)
{
    const object *winner = wanted->found;
    /* A build for a newer processor is the same library, and Ferrule is there on purpose. */
    if (!winner || is_runtime(wanted->name) || strchr(wanted->name, '/') ||
        is_ferrule(winner->file) || strstr(winner->path, "/glibc-hwcaps/"))
        return;
    bool is_sibling;
    image *meant = copy_meant(exam, wanted, &is_sibling);
    if (!meant || !differ(meant, winner->file))
        return;
    /* A library that is linked by others may be counting on their run paths. */
    if (exam->is_linked && (winner->route == BY_CACHE || winner->route == BY_DEFAULT))
        return;
    bool is_family = is_sibling && strncmp(base_name(wanted->by->path), wanted->name, 5) == 0;
    findings_note(
        exam->found,
        (finding){.severity = WARNING,
                  .kind = is_family ? "split-family" : "shadowed-library",
                  .subject = meant->shown,
                  .summary = is_family ? phrase("%s and %s come from different installations",
                                                base_name(wanted->by->path), wanted->name)
                                       : phrase("%s is shadowed by another copy", meant->shown),
                  .why = why_it_won(wanted),
                  .consequence = "It runs on a library that it was not shipped with, and the two "
                                 "may disagree about what they share.",
                  .cure = how_to_win(wanted, meant),
                  /* Another UCX does harm only if it is older or mixed, which is said apart. */
                  .is_for_packagers = !is_family && is_ucx_name(wanted->name),
                  .is_about_ucx = is_ucx_name(wanted->name),
                  .meant = meant,
                  .preloaded = winner->route == PRELOADED ? winner->file : NULL},
        wanted->by);
}

static void report_twins(const examination *exam, const object *first, const object *second,
                         const char *name)
{
    findings_note(
        exam->found,
        (finding){.severity = WARNING,
                  .kind = "two-copies",
                  .subject = name,
                  .summary = phrase("there are two copies of %s in one process", name),
                  .why = phrase("One is %s. The other is %s.", describe_choice(first),
                                describe_choice(second)),
                  .consequence = "Each has its own state, while calls may bind to either. What one "
                                 "makes the other may be given, and both tidy up at exit.",
                  .cure = "Have both users link one copy by its soname. In a wheel, leave it out "
                          "with auditwheel --exclude and depend on the package that has it.",
                  .is_for_packagers = !is_ucx_name(name),
                  .is_about_ucx = is_ucx_name(name)},
        second);
}

static void report_split(const examination *exam, const object *first, const object *second)
{
    findings_note(exam->found,
                  (finding){.severity = WARNING,
                            .kind = "split-family",
                            .subject = second->file->shown,
                            .summary = phrase("%s and %s come from different installations",
                                              base_name(first->path), base_name(second->path)),
                            .why = phrase("One is %s. The other is %s.", describe_choice(first),
                                          describe_choice(second)),
                            .consequence = "UCX's libraries share private structures, which change "
                                           "between releases while the sonames stay the same.",
                            .cure = "Load all four from one folder, before anything else asks.",
                            .is_about_ucx = true},
                  second);
}

/* Where the one has a sibling of the other's name, check_need() has more to say. */
static bool is_split(const examination *exam, const image *first, const image *second)
{
    const char *home = folder_of(first->path), *away = folder_of(second->path);
    const char *first_name = common_name(image_name(first)),
               *second_name = common_name(image_name(second));
    return strcmp(first_name, second_name) != 0 && strcmp(home, away) != 0 &&
           (exam->process->is_running || !(files_open(phrase("%s/%s", home, second_name))->file ||
                                           files_open(phrase("%s/%s", away, first_name))->file));
}

/* An empty library that takes one of UCX's names, so that what asks for it gets Ferrule. */
static bool is_forwarder(const object *one)
{
    if (image_count_symbols(one->file, "uc", true))
        return false;
    for_each (const need, wanted, one->needs) {
        if (wanted->found && is_ferrule(wanted->found->file))
            return true;
    }
    return false;
}

void check_copies(const examination *exam)
{
    const list *objects = &exam->process->objects;
    const char **names = allocate(objects->count, sizeof *names);
    const object *first_of_ucx = NULL;
    for (size_t i = 0; i < objects->count; i++) {
        const object *one = objects->items[i];
        names[i] = common_name(image_name(one->file));
        for (size_t j = 0; j < i && one->file->soname && !is_runtime(names[i]); j++) {
            if (strcmp(names[i], names[j]) == 0 && !is_forwarder(one) &&
                !is_forwarder(objects->items[j]))
                report_twins(exam, objects->items[j], one, names[i]);
        }
        if (!is_ucx_name(names[i]) || is_ferrule(one->file) || is_forwarder(one))
            continue;
        if (!first_of_ucx)
            first_of_ucx = one;
        else if (is_split(exam, first_of_ucx->file, one->file))
            report_split(exam, first_of_ucx, one);
    }
    free(names);

    for_each (const object, one, exam->objects) {
        for_each (const need, wanted, one->needs) {
            if (!exam->process->is_running)
                check_need(exam, wanted);
        }
    }
}
