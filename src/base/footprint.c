#include "base/footprint.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/signals.h"

struct fr_footprint {
    fr_signals signals;
    size_t variable_count;
    char *variables[]; /* the C library never frees these strings, even when they are unset */
};

/* Held from take to restore. A second snapshot would capture the changes about to be undone. */
static pthread_mutex_t snapshot_lock = PTHREAD_MUTEX_INITIALIZER;

static size_t count_variables(void)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    return count;
}

fr_footprint *fr_footprint_take(void)
{
    pthread_mutex_lock(&snapshot_lock);
    fr_signals signals;
    fr_signals_record(&signals);

    /* With other threads, a library's change to the environment cannot be told from theirs. */
    size_t count = signals.alone ? count_variables() : 0;
    fr_footprint *footprint = calloc(1, sizeof *footprint + count * sizeof(char *));
    if (!footprint) {
        pthread_mutex_unlock(&snapshot_lock);
        return NULL;
    }
    footprint->signals = signals;
    footprint->variable_count = count;
    for (size_t i = 0; i < count; i++)
        footprint->variables[i] = environ[i];
    return footprint;
}

static bool contains(char *const *variables, size_t count, const char *variable)
{
    for (size_t i = 0; i < count; i++) {
        if (variables[i] == variable)
            return true;
    }
    return false;
}

/*
 * The array is edited in place, as unsetenv() does it, since that cannot fail and frees nothing
 * that a library's new thread may be reading. Only a variable that was unset needs the array to
 * grow.
 */
static void restore_environment(const fr_footprint *footprint)
{
    size_t count = count_variables(), wanted = footprint->variable_count;
    if (count >= wanted) {
        for (size_t i = 0; i < count; i++) {
            char *before = i < wanted ? footprint->variables[i] : NULL;
            if (environ[i] != before)
                environ[i] = before;
        }
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (contains(footprint->variables, wanted, environ[i]))
            environ[kept++] = environ[i];
    }
    if (environ)
        environ[kept] = NULL;
    for (size_t i = 0; i < wanted; i++) {
        if (!contains(environ, kept, footprint->variables[i]))
            putenv(footprint->variables[i]);
    }
}

void fr_footprint_restore_after(fr_footprint *footprint, const char *module)
{
    /* libfabric opens its providers by name, so no module needs them. */
    const char *const suspects[] = {"*/ferrule_*.so", "*-fi.so", module, NULL};
    fr_signals_restore(&footprint->signals, suspects);
    if (footprint->signals.alone)
        restore_environment(footprint);
    free(footprint);
    pthread_mutex_unlock(&snapshot_lock);
}

void fr_footprint_restore(fr_footprint *footprint)
{
    fr_footprint_restore_after(footprint, NULL);
}
