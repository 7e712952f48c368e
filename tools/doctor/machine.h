/* What this machine's loader has built in, worked out without running it. */
#ifndef DOCTOR_MACHINE_H
#define DOCTOR_MACHINE_H

#include "image.h"

bool machine_can_run(const image *file);

/* The values of $LIB and $PLATFORM. */
const char *machine_lib(const image *program);
const char *machine_platform(void);

/* Folders, best first. The subfolders end with a slash, but for the last, which is empty. */
const list *machine_system_folders(const image *program);
const list *machine_subfolders(void);

/* The paths that the loader's cache has for a name, best first. */
const list *machine_cached(const char *name);

/* The names in /etc/ld.so.preload. */
const char *machine_preloads(void);

#endif
