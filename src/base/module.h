/* Loading modules. A damaged or mismatched one is refused, and the rest of the library works on. */
#ifndef FR_BASE_MODULE_H
#define FR_BASE_MODULE_H

#include <ferrule/module.h>
#include <limits.h>
#include <stdbool.h>

/* Room for a sentence that names a file. */
#define FR_REASON_SIZE 512

/*
 * Where the module `name` would be: in `folder`, or beside this library if that is empty. Nowhere
 * else is ever searched, so another installation's module cannot be taken by accident.
 */
bool fr_module_locate(const char *name, const char *folder, char path[PATH_MAX],
                      char reason[FR_REASON_SIZE]);

/*
 * Returns the table of the module at `path`, or null with the reason; it logs nothing. The file
 * must be stamped with `interface`. It stays loaded for good. Safe from any thread.
 */
const void *fr_module_open(const char *path, const char *interface, char reason[FR_REASON_SIZE]);

/* fr_module_locate(), then fr_module_open(). */
const void *fr_module_load(const char *name, const char *folder, const char *interface,
                           char reason[FR_REASON_SIZE]);

#endif
