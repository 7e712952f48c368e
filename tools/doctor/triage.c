#include "triage.h"

#include <string.h>
#include <unistd.h>

#include "remedy.h"
#include "ucx.h"

typedef enum {
    OWN,       /* not a part of an installed environment, so the user is its maker */
    COMMAND,   /* a program that the user starts */
    TOOL,      /* any other program */
    EXTENSION, /* of Python */
    PLUGIN,    /* a library that nothing links */
    PART,      /* a library that something links */
} role;

/* An outcome, and what becomes of it once its host has loaded what the packages ship. */
typedef struct {
    outcome *alone;
    const list *hosted; /* the very same list, if a host makes no difference */
    package *owner;
    role role;
} candidate;

static list all_unavailable;

const list *triage_unavailable(void)
{
    return &all_unavailable;
}

/* Whoever names a folder inside a package is asking about those very files. */
static package *installed_owner(const target *subject, const image *file)
{
    package *owner = subject->kind == FOLDER ? package_of(file) : NULL;
    return owner && is_under(owner->record, subject->path) ? owner : NULL;
}

static role role_of(const target *subject, image *file, const package *owner)
{
    if (!owner)
        return OWN;
    if (!image_is_program(file))
        return is_python_extension(file) ? EXTENSION : target_links(subject, file) ? PART : PLUGIN;
    bool is_buried = owner->site && is_under(file->path, owner->site) &&
                     access(phrase("%s/bin/%s", owner->prefix, base_name(file->path)), F_OK) != 0;
    return is_buried ? TOOL : COMMAND;
}

/* What a host provides */

/* As RAPIDS calls libucx.load_library() first, and an extension of PyTorch imports torch. */
static bool is_prepared_by_python(const candidate *one)
{
    for_each (const finding, found, *one->alone->found) {
        if (found->meant && (package_of(found->meant) == one->owner
                                 ? package_imports(one->owner, "ctypes", false)
                                 : package_imports_file(one->owner, found->meant)))
            return true;
    }
    return false;
}

static bool provide_copy(list *provided, const list *found)
{
    for_each (const finding, one, *found) {
        if (one->meant && package_of(one->meant) && !is_ferrule(one->meant) &&
            !list_has(provided, one->meant)) {
            list_add(provided, one->meant);
            return true;
        }
    }
    return false;
}

/* A plug-in's host, or an extension's Python code, has by then loaded the libraries they share. */
static const list *examine_hosted(target *subject, const candidate *one)
{
    const list *found = one->alone->found;
    if (!found->count || one->role == OWN || one->role == COMMAND || one->role == TOOL)
        return found;
    loader_settings settings = process_settings;
    if (one->role == EXTENSION && package_imports(one->owner, "ferrule", false)) {
        settings.ferrule = own_library_folder();
        found = examine_root(subject, one->alone->root, &settings, false);
    }
    if (one->role != EXTENSION || is_prepared_by_python(one)) {
        while (provide_copy(&settings.provided, found))
            found = examine_root(subject, one->alone->root, &settings, false);
    }
    list_free(&settings.provided);
    return found;
}

/* What is optional */

/* The name up to its tag. mpi4py's MPI.mpich is one of several builds, among which it chooses. */
static const char *module_name(const image *extension)
{
    const char *name = base_name(extension->path), *tag = strstr(name, ".cpython-");
    tag = tag ? tag : strstr(name, ".abi3.");
    return phrase("%.*s", (int)((tag ? tag : strrchr(name, '.')) - name), name);
}

/* The libraries that auditwheel has bundled do not count: alone they are of no use. */
static bool has_working_part(const package *owner, const list *candidates, bool only_extensions)
{
    for_each (const candidate, other, *candidates) {
        const char *name = base_name(other->alone->root->path);
        bool counts = only_extensions ? other->role == EXTENSION : !is_bundled_name(name);
        if (other->owner == owner && counts && !findings_obstacle(other->hosted))
            return true;
    }
    return false;
}

static bool is_optional_extension(const candidate *one, const list *candidates)
{
    return !package_imports(one->owner, module_name(one->alone->root), true) &&
           has_working_part(one->owner, candidates, true);
}

/* Some packages are Python code around one library, which they open themselves. */
static bool is_whole_package(const candidate *one, const list *candidates)
{
    return one->owner->site && !has_working_part(one->owner, candidates, false) &&
           (package_imports(one->owner, "ctypes", false) ||
            package_imports(one->owner, "cffi", false));
}

/* A library in the environment's own lib/ is there for the user's programs to link. */
static bool is_public(const candidate *one)
{
    return !strcmp(folder_of(one->alone->root->path), phrase("%s/lib", one->owner->prefix));
}

static bool is_needed(const candidate *one, const list *candidates)
{
    const finding *obstacle = findings_obstacle(one->hosted);
    switch (one->role) {
    case OWN:
        return !obstacle || obstacle->severity != NOTE;
    case COMMAND:
        return true;
    case TOOL:
        return false;
    case EXTENSION:
        return !obstacle || !is_optional_extension(one, candidates);
    default:
        return !obstacle || (obstacle->severity == ERROR && is_public(one)) ||
               (one->role == PLUGIN && is_whole_package(one, candidates));
    }
}

static void note_unavailable(target *subject, const candidate *one, const finding *obstacle)
{
    image *root = one->alone->root;
    unavailable *part = keep(sizeof *part);
    *part = (unavailable){.kind = one->role == TOOL           ? OPTIONAL_TOOL
                                  : is_python_extension(root) ? OPTIONAL_MODULE
                                                              : OPTIONAL_PLUGIN,
                          .file = root->shown,
                          .reason = obstacle->summary};
    if (one->role == TOOL) {
        remedy_prescribe(subject, root, one->alone->found);
        part->command = obstacle->command;
    }
    list_add(&all_unavailable, part);
}

/* Deciding */

static bool concerns_user(const candidate *one, const finding *found, bool needed)
{
    if (found->spoilt)
        return true;
    if (!needed || !findings_repeat(one->hosted, found))
        return false;
    /* A library's lesser troubles show again in the programs and extensions that load it. */
    if (one->role == PLUGIN || one->role == PART)
        return found->severity == ERROR || found->stops_load ||
               (found->is_about_ucx && !found->is_for_packagers);
    return !found->is_for_packagers;
}

/* An absent driver is no mere note if the package cannot be used without it. */
static void insist_on_driver(finding *found)
{
    found->severity = WARNING;
    found->consequence = "It fails to load, and its package counts on it.";
    found->cure =
        phrase("Install the driver that has %s, or a build that does not need it.", found->absent);
}

static void judge_installed(const candidate *one, bool needed, bool all)
{
    list *found = one->alone->found;
    for_each (finding, hosted, *one->hosted) {
        if (!findings_repeat(found, hosted) && concerns_user(one, hosted, needed))
            list_add(found, hosted);
    }
    for_each (finding, each, *found) {
        bool concerns = concerns_user(one, each, needed);
        if (concerns && each->severity == NOTE && each->absent)
            insist_on_driver(each);
        each->installed = all ? NULL : one->owner;
        each->is_folded = !concerns && !all;
        if (each->is_folded)
            each->severity = NOTE;
    }
}

static void fold_absent_drivers(const list *found)
{
    for_each (finding, one, *found)
        one->is_folded = one->severity == NOTE && one->absent;
}

static void judge(target *subject, const candidate *one, const list *candidates, bool all)
{
    image *root = one->alone->root;
    bool needed = is_needed(one, candidates);
    const finding *obstacle = findings_obstacle(one->hosted);
    bool is_listed = subject->kind == FOLDER && obstacle && !obstacle->spoilt && !needed;
    if (is_listed && (image_is_program(root) || !target_links(subject, root)))
        note_unavailable(subject, one, obstacle);

    if (one->role != OWN)
        judge_installed(one, needed, all);
    else if (subject->kind == FOLDER && !all)
        fold_absent_drivers(one->alone->found);
    remedy_prescribe(subject, root, one->alone->found);
    for_each (const finding, found, *one->alone->found)
        findings_add(found, root->shown);
}

void triage(target *subject, const list *outcomes, bool all)
{
    list candidates = {0};
    for_each (outcome, alone, *outcomes) {
        candidate *one = keep(sizeof *one);
        one->alone = alone;
        one->owner = installed_owner(subject, alone->root);
        one->role = role_of(subject, alone->root, one->owner);
        one->hosted = examine_hosted(subject, one);
        list_add(&candidates, one);
    }
    for_each (const candidate, one, candidates)
        judge(subject, one, &candidates, all);
    list_free(&candidates);
}
