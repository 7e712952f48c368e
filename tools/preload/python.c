/*
 * What python/ferrule/_renamed.py calls. A library that is loaded late cannot hide dlopen(), so
 * there Python says what it is about to open.
 */
#include "preload.h"

#include <stddef.h>

PRELOAD_EXPORT void ferrule_look_ahead(const char *name);
PRELOAD_EXPORT void ferrule_look_in_folder(const char *folder);
PRELOAD_EXPORT void ferrule_look_around_loaded(void);

void ferrule_look_ahead(const char *name)
{
    lookahead_open(name, NULL);
}

void ferrule_look_in_folder(const char *folder)
{
    lookahead_folder(folder);
}

void ferrule_look_around_loaded(void)
{
    lookahead_loaded();
}

void __gmon_start__(void)
{
    strays_report();
}
