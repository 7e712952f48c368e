/*
 * Undoing what other people's libraries do to a process as they start: some take its signals and
 * some change its environment. The program's other threads may be doing the same meanwhile, so if
 * it has any, all that is undone is a handler whose code came with a module.
 */
#ifndef FR_BASE_FOOTPRINT_H
#define FR_BASE_FOOTPRINT_H

typedef struct fr_footprint fr_footprint;

/* Records both. Null without memory. Until the record is restored, other threads wait here. */
fr_footprint *fr_footprint_take(void);

/* Puts back what the modules have changed, and frees the record. */
void fr_footprint_restore(fr_footprint *footprint);

/* The same, after loading the module at a path that may have any name, as a plug-in's does. */
void fr_footprint_restore_after(fr_footprint *footprint, const char *module);

#endif
