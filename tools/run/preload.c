/*
 * Puts Ferrule in UCX's place. The first library loaded under a soname answers all later requests
 * for it, so preloading by path beats even DT_RPATH, which LD_LIBRARY_PATH does not.
 *
 * LD_AUDIT could do the same and load Ferrule only on demand, but it harms programs that have
 * nothing to do with UCX. With an auditor, glibc fixes the size of static thread-local storage
 * before it has seen the program's libraries, so those that need much, such as ThreadSanitizer's,
 * fail to load. Before glibc 2.35, any auditor also sends every lazily bound call through the
 * loader for as long as the program runs. Preloading costs little, as Ferrule's libraries do
 * nothing when loaded. Its gaps, dlopen() by path and renamed libraries, are closed in preload/.
 */
#include "libraries.h"
#include "run.h"
#include "text.h"

#include <stdlib.h>
#include <unistd.h>

static size_t file_count(const substitution *plan)
{
    return libraries_replaced(plan->ucp_only) + 1;
}

static char *file_path(const substitution *plan, size_t index)
{
    const char *redirector = plan->ucp_only ? "libferrule_run_ucp.so" : "libferrule_run.so";
    bool is_library = index < libraries_replaced(plan->ucp_only);
    return text_format("%s/" FERRULE_LIBDIR "/%s", plan->prefix,
                       is_library ? library_sonames[index] : redirector);
}

char *preload_missing_file(const substitution *plan)
{
    for (size_t i = 0; i < file_count(plan); i++) {
        char *path = file_path(plan, i);
        if (access(path, R_OK) != 0)
            return path;
        free(path);
    }
    return NULL;
}

/* Whether an enclosing `ferrule run`, of any installation, added this entry. */
static bool is_from_ferrule(const char *entry)
{
    return strstr(entry, "/" FERRULE_LIBDIR "/libferrule_run") ||
           (strstr(entry, "/" FERRULE_LIBDIR "/") && library_replacing(entry, false));
}

/* With a plan, the entries that name a library which it replaces are left out too. */
static char *users_entries(const substitution *plan, const char *existing)
{
    char *list = text_format("%s", "");
    char *entries = text_format("%s", existing ? existing : "");
    for (char *rest = entries, *entry; (entry = strsep(&rest, ": "));) {
        if (*entry && !is_from_ferrule(entry) &&
            !(plan && library_replacing(entry, plan->ucp_only)))
            text_append(&list, ":", entry);
    }
    free(entries);
    return list;
}

char *preload_list_without_ferrule(const char *existing)
{
    return users_entries(NULL, existing);
}

/* The user's entries stay in front, where an allocator or a tracer of UCP calls has to be. */
char *preload_list(const substitution *plan, const char *existing)
{
    char *list = users_entries(plan, existing);
    for (size_t i = 0; i < file_count(plan); i++) {
        char *path = file_path(plan, i);
        text_append(&list, ":", path);
        free(path);
    }
    return list;
}
