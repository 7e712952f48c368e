/* Makes sure that a process which is meant to be on Ferrule never runs on UCX in silence. */
#include "libraries.h"
#include "preload.h"

#include <link.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    unsigned long long loads; /* the loader's count of all that it has ever mapped */
    size_t strays;
    bool met[sizeof library_sonames / sizeof *library_sonames];
} census;

/* Only __gmon_start__ leads here, and the loader starts one library at a time. */
static census previous;

/* Ferrule's own library is the first with its name. */
static bool is_second_copy(census *now, const char *path)
{
    for (size_t i = 0; i < libraries_replaced(UCP_ONLY); i++) {
        if (library_has_name(library_sonames[i], library_file_name(path))) {
            bool met = now->met[i];
            now->met[i] = true;
            return met;
        }
    }
    return false;
}

static int count_object(struct dl_phdr_info *loaded, size_t size, void *arg)
{
    (void)size;
    census *now = arg;
    now->loads = loaded->dlpi_adds;
    if (now->loads == previous.loads) {
        *now = previous;
        return true;
    }

    const char *path = loaded->dlpi_name;
    bool renamed = library_is_renamed(path, UCP_ONLY);
    if (!(renamed || is_second_copy(now, path)) || ++now->strays <= previous.strays)
        return false;
    /* A second copy that is there from the start is one that the user has preloaded. */
    if (renamed || previous.loads)
        dprintf(STDERR_FILENO,
                "ferrule: WARNING: UCX's %s was loaded where Ferrule could not take its place. "
                "What needs it may run on UCX, or fail.%s\n",
                path, renamed ? " To prevent that, add its folder to LD_LIBRARY_PATH." : "");
    return false;
}

void strays_report(void)
{
    census now = {0};
    loaded_visit(count_object, &now);
    previous = now;
}
