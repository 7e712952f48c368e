/* Symbols and symbol versions that nothing in the process supplies. */
#include <stdio.h>
#include <string.h>

#include "checks.h"
#include "ucx.h"

enum {
    NAMES_SHOWN = 3,
    SHORTEST_PREFIX = 3,
    FEW_FILES = 100,
    MOST_CALLS = 16,
    OPEN_GLOBALLY = 0x100, /* RTLD_GLOBAL */
};

static const char *name_some(const list *symbols)
{
    const char *text = "";
    for (size_t i = 0; i < symbols->count && i < NAMES_SHOWN; i++) {
        const symbol *one = symbols->items[i];
        text = phrase("%s%s%s%s%s", text, i ? ", " : "", one->name, one->version ? "@" : "",
                      one->version ? one->version : "");
    }
    return symbols->count > NAMES_SHOWN
               ? phrase("%s and %zu more", text, symbols->count - NAMES_SHOWN)
               : text;
}

/* Completes a finding about a library that lacks what the asker was built against. */
static void blame(const examination *exam, finding *found, const object *asker, const object *old)
{
    const char *name = image_name(old->file);
    if (is_ferrule(old->file)) {
        found->cure = is_part_of_ucx(asker->file)
                          ? "Start UCX's own tools with `ferrule run --ucp-only`."
                          : "Run it without Ferrule, which does not have that part of UCX.";
        return;
    }
    found->meant = other_copy(exam, asker, old);
    found->preloaded = old->route == PRELOADED ? old->file : NULL;
    found->is_about_ucx = is_ucx_name(name);
    found->spoilt = package_that_lost(name, asker->file);
    if (found->spoilt)
        found->cure = phrase("Install %s afresh: its %s has gone.", found->spoilt->name, name);
    else if (found->meant)
        found->cure =
            phrase("Make %s win: it loses to %s.", found->meant->shown, describe_route(old));
    else
        found->cure = phrase("Install a %s as new as the one that %s was built against, or rebuild "
                             "against this one.",
                             name, base_name(asker->path));
}

/* Versions */

static bool has_version(image *file, const char *name)
{
    const symbol_table *symbols = image_symbols(file);
    for_each (const char, version, symbols->versions) {
        if (strcmp(version, name) == 0)
            return true;
    }
    /* Of a library that defines no versions the loader only warns, unless it has no table at all.
     */
    return !symbols->versions.count && image_entry(file, DT_VERSYM);
}

static bool check_versions(const examination *exam, const object *asker)
{
    bool all_there = true;
    const symbol_table *symbols = image_symbols(asker->file);
    for_each (const version_need, wanted, symbols->version_needs) {
        const object *library = process_find(exam->process, wanted->library);
        if (!library || wanted->weak || library->file->unreadable ||
            has_version(library->file, wanted->name))
            continue;
        all_there = false;
        finding *found =
            findings_note(exam->found,
                          (finding){.severity = ERROR,
                                    .kind = "missing-version",
                                    .subject = library->file->shown,
                                    .summary = phrase("%s lacks the symbol version %s",
                                                      wanted->library, wanted->name),
                                    .why = phrase("It is %s.", describe_choice(library)),
                                    .consequence = "The loader refuses to start it.",
                                    .stops_load = true},
                          asker);
        blame(exam, found, asker, library);
    }
    return all_there;
}

/* Finding what is unresolved */

/* What a file's own libraries do not supply. Most processes give it the same ones, so it is kept.
 */
static const list *loose_imports(const object *asker)
{
    static table known;
    uint64_t company = 0;
    for_each (const need, wanted, asker->needs)
        company = company * 31 + (wanted->found ? (uintptr_t)wanted->found->file : 0);
    char key[48];
    snprintf(key, sizeof key, "%p %jx", (void *)asker->file, (uintmax_t)company);
    list *loose = table_get(&known, key);
    if (loose)
        return loose;

    loose = *table_slot(&known, key) = keep(sizeof *loose);
    const symbol_table *symbols = image_symbols(asker->file);
    for_each (const symbol, import, symbols->imports) {
        bool supplied = import->weak;
        for (size_t i = 0; !supplied && i < asker->needs.count; i++) {
            const need *wanted = asker->needs.items[i];
            supplied = wanted->found && image_definition(wanted->found->file, import);
        }
        if (!supplied)
            list_add(loose, import);
    }
    return loose;
}

static bool is_supplied(const process *loaded, const symbol *import)
{
    for_each (const object, one, loaded->objects) {
        if (image_definition(one->file, import))
            return true;
    }
    return false;
}

/* The library that a symbol should have come from, by its version or else by how it is named. */
static const object *expected_source(const examination *exam, const object *asker,
                                     const symbol *import)
{
    const symbol_table *symbols = image_symbols(asker->file);
    for_each (const version_need, wanted, symbols->version_needs) {
        if (wanted->name == import->version)
            return process_find(exam->process, wanted->library);
    }
    size_t length = strcspn(import->name, "_");
    const char *word = phrase("%.*s", (int)length, import->name), *prefix = phrase("%s_", word);
    const object *likeliest = NULL;
    for_each (const need, wanted, asker->needs) {
        if (length < SHORTEST_PREFIX || !wanted->found || is_runtime(wanted->name))
            continue;
        size_t alike = image_count_symbols(wanted->found->file, prefix, true);
        if (alike && strstr(wanted->name, word))
            return wanted->found;
        if (2 * alike > image_count_symbols(wanted->found->file, "", true))
            likeliest = wanted->found;
    }
    return likeliest;
}

static const object *only_library(const object *asker)
{
    const object *only = NULL;
    for_each (const need, wanted, asker->needs) {
        if (is_runtime(wanted->name))
            continue;
        if (only)
            return NULL;
        only = wanted->found;
    }
    return only;
}

/* Ferrule has UCX's names, but nothing that came with UCX was meant to take them from it. */
static bool could_supply(image *file, const object *asker, const symbol *import)
{
    return image_suits(file, asker->file) && image_definition(file, import) && !is_ferrule(file);
}

/* Whether neither the target has it, nor a library that nearly every host has loaded. */
static bool is_nowhere(const examination *exam, const object *asker, const symbol *import)
{
    static const char *const usual[] = {"libm.so.6", "libgcc_s.so.1"};
    for (size_t i = 0; i < LENGTH(usual); i++) {
        const char *path = search_library(exam->process, asker, usual[i]).path;
        image *runtime = path ? files_open(path)->file : NULL;
        if (runtime && image_definition(runtime, import))
            return false;
    }
    for_each (image, file, *target_company(exam->target)) {
        if (could_supply(file, asker, import))
            return false;
    }
    return true;
}

static finding *report_missing(const examination *exam, const object *asker, const list *missing,
                               const object *source, severity level)
{
    bool at_once = asker->file->binds_at_once;
    bool stops_load = level == ERROR;
    for_each (const symbol, import, *missing) {
        at_once |= import->at_once;
        stops_load = stops_load || is_nowhere(exam, asker, import);
    }
    finding *found = findings_note(
        exam->found,
        (finding){
            .severity = level,
            .kind = "missing-symbol",
            .subject = (source ? source : asker)->file->shown,
            .summary = phrase("%s needs %s, which %s", base_name(asker->path), name_some(missing),
                              source ? phrase("%s lacks", base_name(source->path))
                                     : "none of its libraries has"),
            .why = source ? phrase("That is %s.", describe_choice(source)) : NULL,
            .consequence = level != ERROR ? "It fails, unless whatever opens it supplies them."
                           : at_once      ? "It fails to load."
                                          : "It fails to load under RTLD_NOW, and otherwise "
                                            "stops the process at the first such call.",
            .cure = "Link it with the library that defines them.",
            .stops_load = stops_load,
            .is_for_packagers = !stops_load},
        asker);
    if (source)
        blame(exam, found, asker, source);
    return found;
}

static void report_lacking(const examination *exam, const object *asker, const list *missing,
                           severity level)
{
    const object *source = expected_source(exam, asker, missing->items[0]);
    for_each (const need, wanted, asker->needs) {
        if (!source && package_that_lost(wanted->name, asker->file))
            source = wanted->found;
    }
    report_missing(exam, asker, missing, source ? source : only_library(asker), level);
}

/* Plug-ins */

static bool links(const image *user, const image *library)
{
    for_each (const char, name, user->needed) {
        if (!strcmp(name, image_name(library)))
            return true;
    }
    return false;
}

static bool shares_a_library(const image *one, const image *other)
{
    for_each (const char, name, one->needed) {
        for_each (const char, other_name, other->needed) {
            if (!is_runtime(name) && strcmp(name, other_name) == 0)
                return true;
        }
    }
    return false;
}

static bool opens_only_locally(image *opener)
{
    call_constants calls[MOST_CALLS];
    size_t count = image_calls(opener, "dlopen", calls, MOST_CALLS);
    for (size_t i = 0; i < count; i++) {
        if (calls[i].second < 0 || (calls[i].second & OPEN_GLOBALLY))
            return false;
    }
    return count;
}

/* A file through which the host is seen to be opened with RTLD_LOCAL, or null. */
static const image *local_route(target *in, const image *host)
{
    for_each (image, file, *target_company(in)) {
        if (links(file, host) && is_python_extension(file))
            return file;
    }
    image *opener = opener_of(in, host);
    return opener && !links(opener, host) && opens_only_locally(opener) ? opener : NULL;
}

/* Returns whether it takes the library for the plug-in's host. */
static bool check_host(const examination *exam, const object *plugin, image *host,
                       const list *borrowed)
{
    if (!image_import(host, "dlopen"))
        return false;
    /* Among many files, some library happens to have any given symbol. */
    bool related =
        target_company(exam->target)->count <= FEW_FILES ||
        (strstr(host->path, "-packages/") && is_under(plugin->file->path, folder_of(host->path))) ||
        shares_a_library(plugin->file, host) || image_mentions(host, base_name(plugin->path));
    if (!related)
        return false;
    const image *opening = local_route(exam->target, host);
    const char *name = image_name(host);
    findings_note(
        exam->found,
        (finding){.severity = opening ? ERROR : WARNING,
                  .kind = "under-linked",
                  .subject = host->shown,
                  .summary = phrase("%s uses %s from %s without linking it",
                                    base_name(plugin->path), name_some(borrowed), name),
                  .why = opening
                             ? phrase("%s brings %s in with RTLD_LOCAL, which hides its symbols "
                                      "from the plug-ins that it opens.",
                                      opening->shown, host->shown)
                             : phrase("%s lends its symbols only if it was linked into the "
                                      "program, or opened with RTLD_GLOBAL.",
                                      host->shown),
                  .consequence = opening ? "The plug-in fails to load."
                                         : "The plug-in fails wherever its host is opened locally, "
                                           "as Python does.",
                  .cure = phrase("Link the plug-in with %s, and with -Wl,-z,defs; or run patchelf "
                                 "--add-needed %s on it.",
                                 name, name),
                  .stops_load = opening != NULL,
                  .is_for_packagers = !opening},
        plugin);
    return true;
}

/* One that opens plug-ins is likelier to be a host, and then one that is nearer. */
static bool is_likelier_host(image *one, image *other, const image *plugin)
{
    bool opens = image_import(one, "dlopen");
    if (opens != (image_import(other, "dlopen") != NULL))
        return opens;
    return folders_in_common(one->path, plugin->path) >
           folders_in_common(other->path, plugin->path);
}

/* Another Python package's program is no host of this one's plug-ins, whatever it exports. */
static bool are_strangers(const image *one, const image *other)
{
    const package *first = package_of(one), *second = package_of(other);
    return first && second && first != second && first->site && second->site;
}

/* A program, or a library that links this one, supplies its symbols by right. */
static image *supplier_of(const examination *exam, const object *asker, const symbol *import,
                          bool *by_right)
{
    image *found = NULL;
    for_each (image, file, *target_company(exam->target)) {
        if (!could_supply(file, asker, import) ||
            (image_is_program(file) && are_strangers(file, asker->file)))
            continue;
        *by_right = image_is_program(file) || links(file, asker->file);
        if (*by_right)
            return file;
        if (!found || is_likelier_host(file, found, asker->file))
            found = file;
    }
    return found;
}

/* Leaves in `rest` the symbols that no host accounts for. */
static void attribute_to_hosts(const examination *exam, const object *asker, const list *unresolved,
                               list *rest)
{
    list borrowed = {0};
    image *host = NULL;
    for_each (const symbol, import, *unresolved) {
        bool by_right = false;
        image *supplier = import->version ? NULL : supplier_of(exam, asker, import, &by_right);
        if (by_right)
            continue;
        bool is_twin =
            supplier && supplier->soname && process_find(exam->process, supplier->soname);
        bool lends = supplier && !is_twin && (!host || host == supplier);
        host = lends ? supplier : host;
        list_add(lends ? &borrowed : rest, import);
    }
    if (host && asker == exam->process->root && !check_host(exam, asker, host, &borrowed)) {
        for_each (const symbol, import, borrowed)
            list_add(rest, import);
    }
    list_free(&borrowed);
}

static const char *most_wanted(const examination *exam, const list *symbols)
{
    const char *best = NULL;
    size_t most = 0;
    for_each (const symbol, import, *symbols) {
        size_t users = target_count_users(exam->target, import->name);
        if (!best || users > most || (users == most && strcmp(import->name, best) < 0)) {
            best = import->name;
            most = users;
        }
    }
    return best;
}

/*
 * A library of a folder or a wheel, for whose symbols no host was found. If some file has one, the
 * two may well meet: in whatever links the library, or among a large folder's many programs.
 */
static void report_hostless(const examination *exam, const object *asker, const list *unresolved)
{
    bool may_meet = exam->is_linked || exam->target->files.count > FEW_FILES;
    list missing = {0};
    for_each (const symbol, import, *unresolved) {
        if (!may_meet || is_nowhere(exam, asker, import))
            list_add(&missing, import);
    }
    /* The modules of a host that is elsewhere, such as Perl's, make one finding between them. */
    if (missing.count)
        report_missing(exam, asker, &missing, NULL, WARNING)->subject = most_wanted(exam, &missing);
    list_free(&missing);
}

/* A library may count on a host that the doctor cannot see, so it takes more to accuse it. */
static void judge_library(const examination *exam, const object *asker, const list *unresolved,
                          bool complete)
{
    list rest = {0}, missing = {0};
    attribute_to_hosts(exam, asker, unresolved, &rest);
    for_each (const symbol, import, rest) {
        if (complete && expected_source(exam, asker, import))
            list_add(&missing, import);
    }
    image *root = exam->process->root->file;
    bool is_extension = rest.count && is_python_extension(root);
    if (missing.count) {
        bool meant_for_linking = asker->file->soname && starts_with(asker->file->soname, "lib");
        bool certain = ((const symbol *)missing.items[0])->version || is_extension ||
                       (exam->target->kind != FOLDER && meant_for_linking);
        report_lacking(exam, asker, &missing, certain ? ERROR : WARNING);
    } else if (rest.count && complete && (is_extension || exam->target->kind == ONE_FILE)) {
        report_lacking(exam, asker, &rest, WARNING);
    } else if (rest.count && complete && asker->file == root) {
        report_hostless(exam, asker, &rest);
    }
    list_free(&rest);
    list_free(&missing);
}

static bool is_pythons(const examination *exam, const symbol *import)
{
    return !exam->is_program &&
           (starts_with(import->name, "Py") || starts_with(import->name, "_Py"));
}

/* Its symbols are then unresolved only because that library was not found. */
static bool misses_a_nearby_library(const examination *exam)
{
    for_each (const object, one, exam->objects) {
        for_each (const need, wanted, one->needs) {
            if (!wanted->found && target_nearby(exam->target, wanted->name, one->file))
                return true;
        }
    }
    return false;
}

void check_symbols(const examination *exam, bool complete)
{
    bool hopeless = !complete && misses_a_nearby_library(exam);
    for_each (const object, asker, exam->objects) {
        if (!check_versions(exam, asker) || hopeless)
            continue;
        list unresolved = {0};
        for_each (const symbol, import, *loose_imports(asker)) {
            if (!is_pythons(exam, import) && !is_supplied(exam->process, import))
                list_add(&unresolved, import);
        }
        if (unresolved.count && !exam->is_program)
            judge_library(exam, asker, &unresolved, complete);
        else if (unresolved.count && complete)
            report_lacking(exam, asker, &unresolved, ERROR);
        list_free(&unresolved);
    }
}
