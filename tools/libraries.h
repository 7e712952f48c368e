/* The libraries that UCX and Ferrule both have, and how to recognise one from a file name. */
#ifndef FERRULE_TOOLS_LIBRARIES_H
#define FERRULE_TOOLS_LIBRARIES_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* The engine comes first: replacing it alone means replacing a prefix of this list. */
static const char *const library_sonames[] = {
    "libucp.so.0", "libucs.so.0", "libuct.so.0", "libucm.so.0", "libucs_signal.so.0",
};

static inline size_t libraries_replaced(bool ucp_only)
{
    return ucp_only ? 1 : sizeof library_sonames / sizeof *library_sonames;
}

/*
 * Accepts libucp.so, and libucp-0123abcd.so as Python wheels rename it. UCX's major version has
 * always been 0, so a file with another belongs to some other project.
 */
static inline bool library_has_name(const char *soname, const char *file)
{
    size_t stem = strcspn(soname, ".");
    if (strncmp(file, soname, stem) != 0)
        return false;

    const char *rest = file + stem;
    if (rest[0] == '-' && strspn(rest + 1, "0123456789abcdef") == 8)
        rest += 1 + 8;
    return strcmp(rest, ".so") == 0 || strncmp(rest, ".so.0", 5) == 0;
}

/* The soname of the Ferrule library that stands in for the file at `path`, or null. */
static inline const char *library_replacing(const char *path, bool ucp_only)
{
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < libraries_replaced(ucp_only); i++) {
        if (library_has_name(library_sonames[i], slash ? slash + 1 : path))
            return library_sonames[i];
    }
    return NULL;
}

#endif
