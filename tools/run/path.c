/* Leads the names of UCX's tools to Ferrule's, through a folder of links at the head of PATH. */
#include "run.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOOLS_FOLDER "/" FERRULE_LIBDIR "/bin"

static const char *const tools[] = {"ucx_info", "ucx_perftest"};

/* Where execvp() looks when there is no PATH. */
static const char default_path[] = "/bin:/usr/bin";

char *path_missing_tool(const substitution *plan)
{
    for (size_t i = 0; !plan->ucp_only && i < sizeof tools / sizeof *tools; i++) {
        char *path = text_format("%s" TOOLS_FOLDER "/%s", plan->prefix, tools[i]);
        if (access(path, X_OK) != 0)
            return path;
        free(path);
    }
    return NULL;
}

/* Whether an enclosing `ferrule run`, of any installation, added this entry. */
static bool is_from_ferrule(const char *entry)
{
    size_t length = strlen(entry), ending = strlen(TOOLS_FOLDER);
    return length >= ending && strcmp(entry + length - ending, TOOLS_FOLDER) == 0;
}

/* Each entry comes after a colon. Empty ones stay, since they mean the current folder. */
static char *users_entries(const char *path)
{
    char *list = text_format("%s", "");
    char *entries = text_format("%s", path);
    for (char *rest = entries, *entry; (entry = strsep(&rest, ":"));) {
        if (is_from_ferrule(entry))
            continue;
        char *longer = text_format("%s:%s", list, entry);
        free(list);
        list = longer;
    }
    free(entries);
    return list;
}

char *path_without_ferrule(void)
{
    const char *existing = getenv("PATH");
    if (!existing)
        return NULL;
    char *entries = users_entries(existing);
    const char *rest = entries + (*entries == ':');
    char *path = strcmp(rest, existing) == 0 ? NULL : text_format("%s", rest);
    free(entries);
    return path;
}

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

char *path_find(const char *name, const char *folders)
{
    if (strchr(name, '/'))
        return is_program(name) ? text_format("%s", name) : NULL;
    char *entries = folders ? text_format("%s", folders) : NULL, *found = NULL;
    for (char *rest = entries, *entry; !found && (entry = strsep(&rest, ":"));) {
        char *path = text_format("%s/%s", *entry ? entry : ".", name);
        if (is_program(path))
            found = path;
        else
            free(path);
    }
    free(entries);
    return found;
}

bool path_prepare_environment(const substitution *plan)
{
    const char *existing = getenv("PATH");
    char *entries = users_entries(existing ? existing : default_path);
    char *path = plan->ucp_only ? text_format("%s", *entries ? entries + 1 : default_path)
                                : text_format("%s" TOOLS_FOLDER "%s", plan->prefix, entries);
    bool done = setenv("PATH", path, 1) == 0;
    free(path);
    free(entries);
    return done;
}
