/* What the dynamic section of an ELF file tells the loader about the libraries that it needs. */
#ifndef FERRULE_TOOLS_DYNAMIC_H
#define FERRULE_TOOLS_DYNAMIC_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char **needed;
    size_t needed_count;
    char *rpath, *runpath; /* null if absent */
} dynamic_names;

/*
 * False, with nothing to release, unless it is a dynamically linked file with this process's word
 * size. The file may be damaged: names that cannot be read are left out.
 */
bool dynamic_read(const char *path, dynamic_names *names);
void dynamic_release(dynamic_names *names);

#endif
