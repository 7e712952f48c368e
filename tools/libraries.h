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

static inline const char *library_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/*
 * Accepts libucp.so; libucp-0123abcd.so, as auditwheel renames it; and libucp-nixl.so.0, as UCX's
 * --with-soname-suffix does, with or without a hash after that. UCX's major version has always
 * been 0, so a file with another belongs to some other project.
 */
static inline bool library_has_name(const char *soname, const char *file)
{
    size_t stem = strcspn(soname, ".");
    if (strncmp(file, soname, stem) != 0)
        return false;

    const char *added = file + stem, *ending = strstr(added, ".so");
    if (!ending || (ending != added && added[0] != '-'))
        return false;
    if (strncmp(ending, ".so.0", 5) == 0)
        return true;
    bool is_hash = ending - added == 1 + 8 && strspn(added + 1, "0123456789abcdef") == 8;
    return strcmp(ending, ".so") == 0 && (ending == added || is_hash);
}

/* The soname of the Ferrule library that stands in for the file at `path`, or null. */
static inline const char *library_replacing(const char *path, bool ucp_only)
{
    for (size_t i = 0; i < libraries_replaced(ucp_only); i++) {
        if (library_has_name(library_sonames[i], library_file_name(path)))
            return library_sonames[i];
    }
    return NULL;
}

/* Whether it is such a file, under a name that Ferrule's library does not answer to. */
static inline bool library_is_renamed(const char *path, bool ucp_only)
{
    const char *soname = library_replacing(path, ucp_only);
    return soname && library_file_name(path)[strcspn(soname, ".")] == '-';
}

#endif
