/*
 * Undoing the side effects of loading third-party libraries: some install signal handlers, and some
 * change the environment. Other threads of the program may be doing the same meanwhile, so if there
 * are any, only handlers whose code was loaded with a module are removed.
 */
#ifndef FR_BASE_FOOTPRINT_H
#define FR_BASE_FOOTPRINT_H

typedef struct fr_footprint fr_footprint;

/* Saves the handlers and environment, or gives null. Other callers block until it is restored. */
fr_footprint *fr_footprint_take(void);

/* Puts back what the modules have changed, and frees the record. */
void fr_footprint_restore(fr_footprint *footprint);

/* The same, after loading `module`: a path that, like a plug-in's, may not be ferrule_*.so. */
void fr_footprint_restore_after(fr_footprint *footprint, const char *module);

#endif
