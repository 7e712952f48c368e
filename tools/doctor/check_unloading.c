/*
 * A library that writes jumps into the C library, and can then be unloaded. Only the hazard can be
 * seen in a file, so this is never more than a warning.
 */
#include "checks.h"

/* UCX's and libfabric's own pin themselves, or undo their work, at run time. */
static const char tidy_patchers[] = "libucm.so* libucm-* libfabric.so* libfabric-* lib*-fi.so";

static bool finds_by_name(image *file)
{
    return image_import(file, "dlsym") &&
           (image_mentions(file, "madvise") ||
            (image_mentions(file, "munmap") && image_mentions(file, "mremap")));
}

/* A function that is only called goes through the lazy table, in a file that has one. */
static bool takes_its_address(image *file, const symbol *mprotect)
{
    const symbol *madvise = image_import(file, "madvise");
    return madvise && madvise->at_once && !mprotect->at_once;
}

static bool patches_libc(image *file)
{
    static table known;
    void **answer = table_slot(&known, file->path);
    if (!*answer) {
        const symbol *mprotect = image_import(file, "mprotect");
        bool patches = mprotect && !image_is_program(file) && !is_runtime(file->path) &&
                       !matches_any(tidy_patchers, base_name(file->path)) &&
                       (takes_its_address(file, mprotect) || finds_by_name(file));
        *answer = patches ? "yes" : "";
    }
    return *(const char *)*answer;
}

/* Python never unloads an extension, and Open MPI's components are unloaded by the patcher. */
static bool may_be_unloaded(const examination *exam, const object *top)
{
    image *file = top->file;
    bool meant_for_linking = file->soname && matches_any("*.so.*", file->soname);
    if (image_is_program(file) || file->is_permanent || is_python_extension(file) ||
        matches_any("mca_*", base_name(file->path)))
        return false;
    return exam->target->kind == ONE_FILE || (!exam->is_linked && !meant_for_linking);
}

static const object *top_of(const examination *exam, const object *one)
{
    while (one->loader && one != exam->process->root)
        one = one->loader;
    return one;
}

static bool is_pinned(const object *one)
{
    while (one && !one->file->is_permanent)
        one = one->loader;
    return one;
}

void check_unloading(const examination *exam)
{
    for_each (const object, one, exam->objects) {
        const object *plugin = top_of(exam, one);
        if (one->route == PRELOADED || image_is_program(plugin->file) || is_pinned(one) ||
            !patches_libc(one->file) || !may_be_unloaded(exam, plugin))
            continue;
        findings_note(
            exam->found,
            (finding){
                .severity = WARNING,
                .kind = "unloadable-patcher",
                .subject = one->file->shown,
                .is_for_packagers = true,
                .summary =
                    phrase("%s%s patches the process and can be unloaded", base_name(plugin->path),
                           one == plugin ? "" : phrase(" reaches %s, which", base_name(one->path))),
                .why = phrase("It is %s. It can write over madvise() and its kin, and is not "
                              "marked NODELETE.",
                              describe_choice(one)),
                .consequence = "After dlclose(), the C library may jump into unmapped memory, "
                               "typically as a thread exits.",
                .cure = phrase("Link %s with -Wl,-z,nodelete, or open it with RTLD_NODELETE.",
                               base_name(plugin->path))},
            one);
    }
}
