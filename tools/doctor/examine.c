/* Decides what to take as the start of a process, and runs the checks on each. */
#include <string.h>

#include "checks.h"
#include "machine.h"
#include "progress.h"
#include "report.h"

/* Searching larger files for a name would be most of the time that a scan takes. */
#define LARGEST_OPENER ((size_t)8 << 20)

static bool may_open(image *file, const image *library)
{
    return file != library && file->size <= LARGEST_OPENER && !is_runtime(file->path) &&
           image_import(file, "dlopen") &&
           image_mentions(file, library->soname ? library->soname : base_name(library->path));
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

static void run_checks(target *subject, const process *loaded, bool tree)
{
    const image *root = loaded->root->file;
    examination exam = {subject, loaded, {0}, image_is_program(root), false};
    exam.is_linked =
        subject->kind != ONE_FILE && !exam.is_program &&
        table_get(&subject->needed, root->soname ? root->soname : base_name(root->path));
    for (size_t i = loaded->first; i < loaded->objects.count; i++)
        list_add(&exam.objects, loaded->objects.items[i]);

    if (tree)
        report_tree(loaded);
    if (!loaded->is_running)
        check_symbols(&exam, check_files(&exam));
    check_copies(&exam);
    check_ucx_version(&exam);
    check_unloading(&exam);
    list_free(&exam.objects);
}

static void note_other_machine(const target *subject, const image *file)
{
    findings_add((finding){.severity = NOTE,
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
    findings_add(
        (finding){.severity = ERROR,
                  .kind = "damaged-file",
                  .subject = path,
                  .file = path,
                  .summary = phrase("%s is damaged: it has no sound ELF header", base_name(path)),
                  .consequence = "The loader refuses it.",
                  .cure = "Install it afresh."},
        NULL);
}

/* Programs come first, so that a finding's chain starts at one wherever it can. */
void examine_target(target *subject, bool tree)
{
    for_each (const char, path, subject->wrecks)
        report_wreck(path);
    size_t done = 0;
    for (int programs = 1; programs >= 0; programs--) {
        for_each (image, file, subject->files) {
            if (image_is_program(file) != programs)
                continue;
            progress_show("Examined", done++, subject->files.count);
            if (!machine_can_run(file)) {
                note_other_machine(subject, file);
                continue;
            }
            bool hosted = subject->python && !programs && is_python_extension(file);
            process loaded;
            process_load(&loaded, target_path_to(subject, file), hosted ? subject->python : NULL);
            run_checks(subject, &loaded, tree);
            process_free(&loaded);
        }
    }
}

const char *examine_running(int pid, bool tree, size_t *files)
{
    process loaded;
    list replaced = {0};
    const char *fault = process_read_running(&loaded, pid, &replaced);
    for_each (const char, path, replaced) {
        findings_add(
            (finding){.severity = WARNING,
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
        run_checks(subject, &loaded, tree);
    }
    *files += loaded.objects.count;
    list_free(&replaced);
    process_free(&loaded);
    return fault;
}
