#include "remedy.h"

#include <string.h>

#include "install.h"
#include "shell.h"
#include "ucx.h"

enum {
    MOST_CHANGES = 32
};

/* Other settings for the loader, and what the checks still find under them. */
typedef struct {
    loader_settings settings;
    const list *left;
} trial;

static const char *joined(const char *first, const char *second)
{
    return !first || !*first     ? second
           : !second || !*second ? first
                                 : phrase("%s:%s", first, second);
}

static const char *without(const char *preload, const image *unwanted)
{
    static const char separators[] = ": \t\n";
    const char *rest = "";
    for (size_t length; preload && *(preload += strspn(preload, separators)); preload += length) {
        length = strcspn(preload, separators);
        const char *entry = phrase("%.*s", (int)length, preload);
        if (strchr(entry, '/') ? files_open(entry)->file != unwanted
                               : strcmp(entry, image_name(unwanted)) != 0)
            rest = joined(rest, entry);
    }
    return rest;
}

/* Makes way for the copy that the finding says was meant. Returns whether that changed anything. */
static bool change_settings(const target *subject, loader_settings *settings, list *folders,
                            const finding *one)
{
    if (!one->meant || is_ferrule(one->meant))
        return false;
    if (one->preloaded) {
        settings->preload = without(settings->preload, one->preloaded);
        return true;
    }
    if (!list_add_text(folders, folder_of(target_path_to(subject, one->meant))))
        return false;
    settings->library_path = process_settings.library_path;
    for (size_t i = folders->count; i-- > 0;)
        settings->library_path = joined(folders->items[i], settings->library_path);
    return true;
}

/* One change at a time, since each may cure the later findings, or uncover others. */
static trial try_settings(target *subject, image *root, const char *ferrule)
{
    trial tried = {process_settings, NULL};
    tried.settings.ferrule = ferrule;
    list folders = {0};
    bool changed = true;
    for (int changes = 0; changed; changes++) {
        tried.left = examine_root(subject, root, &tried.settings, false);
        changed = false;
        for (size_t i = 0; i < tried.left->count && !changed && changes < MOST_CHANGES; i++)
            changed = change_settings(subject, &tried.settings, &folders, tried.left->items[i]);
    }
    list_free(&folders);
    return tried;
}

static bool has_passed(const trial *tried)
{
    for_each (const finding, one, *tried->left) {
        if (one->severity == ERROR || one->stops_load)
            return false;
    }
    return true;
}

static const char *assignment(const char *variable, const char *value, const char *before)
{
    return value == before ? "" : phrase("%s=%s ", variable, shell_word(value));
}

/* What starts a library is not known, so its command is for all that the user starts next. */
static const char *spell(const target *subject, image *root, const loader_settings *settings)
{
    const char *variables = phrase(
        "%s%s", assignment("LD_PRELOAD", settings->preload, process_settings.preload),
        assignment("LD_LIBRARY_PATH", settings->library_path, process_settings.library_path));
    const char *start = image_is_program(root) ? shell_word(target_path_to(subject, root)) : NULL;
    if (!settings->ferrule && !*variables)
        return NULL;
    if (!settings->ferrule)
        return start ? phrase("%s%s", variables, start)
                     : phrase("export %.*s", (int)strlen(variables) - 1, variables);
    if (!start)
        start = subject->python && is_python_extension(root) ? shell_word(subject->python)
                                                             : "\"${SHELL:-sh}\"";
    return phrase("%s%s run %s", variables, shell_word(own_command()), start);
}

static bool wants_command(const finding *one)
{
    return !one->is_folded && !one->command && one->severity != NOTE;
}

static void offer(target *subject, image *root, const list *found, const char *ferrule)
{
    trial tried = try_settings(subject, root, ferrule);
    const char *command = has_passed(&tried) ? spell(subject, root, &tried.settings) : NULL;
    for_each (finding, one, *found) {
        if (wants_command(one) && !findings_repeat(tried.left, one)) {
            one->command = command;
            one->advice = ferrule ? "Work under `ferrule run`, which replaces every copy of UCX."
                                  : "Show the loader the libraries that it was meant to have.";
        }
    }
}

void remedy_prescribe(target *subject, image *root, const list *found)
{
    if (subject->kind == WHEEL)
        return;
    bool has_ucx_trouble = false;
    for_each (finding, one, *found) {
        if (wants_command(one) && one->spoilt) {
            one->command = install_afresh(one->spoilt);
            one->advice = phrase("Install %s afresh.", one->spoilt->name);
        } else if (wants_command(one) && one->absent && !one->meant && package_of(root)) {
            one->command = install_requirement(package_of(root), one->absent);
            one->advice = phrase("Install the packages that %s requires.", package_of(root)->name);
        }
        has_ucx_trouble |= wants_command(one) && one->is_about_ucx;
    }
    if (has_ucx_trouble && !is_part_of_ucx(root) && own_library_folder())
        offer(subject, root, found, own_library_folder());

    bool has_other_copy = false;
    for_each (const finding, one, *found)
        has_other_copy |= wants_command(one) && one->meant;
    if (has_other_copy)
        offer(subject, root, found, NULL);
}

void remedy_prescribe_restart(const image *program, const list *found)
{
    for_each (finding, one, *found) {
        if (one->is_about_ucx && !is_part_of_ucx(program) && own_command())
            one->command =
                phrase("%s run %s", shell_word(own_command()), shell_word(program->path));
    }
}
