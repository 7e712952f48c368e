/* Decides what to take as the start of a process, and runs the checks on each. */
#include <string.h>

#include "checks.h"
#include "install.h"
#include "machine.h"
#include "progress.h"
#include "remedy.h"
#include "report.h"
#include "triage.h"
#include "ucx.h"

/* Searching larger files for a name would be most of the time that a scan takes. */
#define LARGEST_OPENER ((size_t)8 << 20)

static bool may_open(image *file, const image *library)
{
    return file != library && file->size <= LARGEST_OPENER && !is_runtime(file->path) &&
           image_import(file, "dlopen") && image_mentions(file, image_name(library));
}

image *opener_of(target *in, const image *library)
{
    static table known;
    static image nobody;
    void **found = table_slot(&known, phrase("%p %s", (void *)in, library->path));
    if (!*found) {
        *found = &nobody;
        for_each (image, file, *target_company(in)) {
            if (*found == &nobody && may_open(file, library))
                *found = file;
        }
    }
    return *found == &nobody ? NULL : *found;
}

const char *describe_choice(const object *chosen)
{
    return phrase("%s, found through %s", chosen->file->shown, describe_route(chosen));
}

image *other_copy(const examination *exam, const object *asker, const object *got)
{
    const char *name = image_name(got->file), *own = search_own_path(asker, name).path;
    image *other = own ? files_open(own)->file : NULL;
    if (!other)
        other = exam->target->kind == ONE_FILE ? target_nearby(exam->target, name, asker->file)
                                               : target_ships(exam->target, name, asker->file);
    return other && other != got->file && !is_ferrule(other) ? other : NULL;
}

static list *run_checks(target *subject, const process *loaded, bool tree)
{
    image *root = loaded->root->file;
    list *found = keep(sizeof *found);
    if (tree)
        report_tree(loaded);
    /* `ferrule run` answers every request for such a library itself. */
    if (process_stand_in(loaded, image_name(root)) && !is_under(root->path, loaded->ferrule))
        return found;

    examination exam = {subject, loaded, {0}, image_is_program(root), false, found};
    exam.is_linked = !exam.is_program && target_links(subject, root);
    for (size_t i = loaded->first; i < loaded->objects.count; i++)
        list_add(&exam.objects, loaded->objects.items[i]);

    if (!loaded->is_running)
        check_symbols(&exam, check_files(&exam));
    check_copies(&exam);
    check_ucx_version(&exam);
    check_unloading(&exam);
    list_free(&exam.objects);
    return found;
}

list *examine_root(target *subject, image *root, const loader_settings *settings, bool tree)
{
    bool hosted = subject->python && !image_is_program(root) && is_python_extension(root);
    process loaded;
    process_load(&loaded, target_path_to(subject, root), hosted ? subject->python : NULL, settings);
    list *found = run_checks(subject, &loaded, tree);
    process_free(&loaded);
    return found;
}

static void note_other_machine(const target *subject, const image *file)
{
    findings_add(&(finding){.severity = NOTE,
                            .kind = "other-machine",
                            .subject = subject->path,
                            .file = file->shown,
                            .summary = "it is built for another kind of processor",
                            .consequence = "It cannot be loaded here, and was not examined.",
                            .cure = "Run the doctor on a machine of that kind."},
                 NULL);
}

static void report_wreck(const char *path)
{
    const package *owner = package_at(path);
    findings_add(
        &(finding){.severity = ERROR,
                   .kind = "damaged-file",
                   .subject = path,
                   .file = path,
                   .summary = phrase("%s is damaged: it has no sound ELF header", base_name(path)),
                   .consequence = "The loader refuses it.",
                   .cure = "Install it afresh.",
                   .command = owner ? install_afresh(owner) : NULL},
        NULL);
}

/* Programs come first, so that a finding's chain starts at one wherever it can. */
void examine_target(target *subject, examine_options options)
{
    for_each (const char, path, subject->wrecks)
        report_wreck(path);
    size_t done = 0;
    list outcomes = {0};
    for (int programs = 1; programs >= 0; programs--) {
        for_each (image, file, subject->files) {
            if (image_is_program(file) != programs)
                continue;
            progress_show("Examined", done++, subject->files.count);
            if (!machine_can_run(file)) {
                note_other_machine(subject, file);
                continue;
            }
            outcome *one = keep(sizeof *one);
            *one = (outcome){file, examine_root(subject, file, &process_settings, options.tree)};
            list_add(&outcomes, one);
        }
    }
    triage(subject, &outcomes, options.all);
    list_free(&outcomes);
}

const char *examine_running(int pid, bool tree, size_t *files)
{
    process loaded;
    list replaced = {0};
    const char *fault = process_read_running(&loaded, pid, &replaced);
    for_each (const char, path, replaced) {
        findings_add(
            &(finding){.severity = WARNING,
                       .kind = "replaced-file",
                       .subject = phrase("%d", pid),
                       .file = path,
                       .summary = "a library was replaced or removed after the process loaded it",
                       .consequence = "What it loads from now on may not match what it has.",
                       .cure = "Restart the process."},
            NULL);
    }
    if (!fault) {
        target *subject = keep(sizeof *subject);
        *subject = (target){.kind = RUNNING, .path = loaded.root->path};
        list *found = run_checks(subject, &loaded, tree);
        if (!process_find(&loaded, "libferrule_run.so"))
            remedy_prescribe_restart(loaded.root->file, found);
        for_each (const finding, one, *found)
            findings_add(one, loaded.root->file->shown);
    }
    *files += loaded.objects.count;
    list_free(&replaced);
    process_free(&loaded);
    return fault;
}
