#include "base/footprint.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct fr_footprint {
    struct sigaction actions[NSIG];
    size_t variable_count;
    char *variables[]; /* the C library never frees these strings, even when they are unset */
};

/* A record taken while another is out would capture the changes that are about to be undone. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

fr_footprint *fr_footprint_take(void)
{
    pthread_mutex_lock(&turn);
    size_t count = 0;
    while (environ && environ[count])
        count++;
    fr_footprint *footprint = calloc(1, sizeof *footprint + count * sizeof(char *));
    if (!footprint) {
        pthread_mutex_unlock(&turn);
        return NULL;
    }
    footprint->variable_count = count;
    for (size_t i = 0; i < count; i++)
        footprint->variables[i] = environ[i];
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &footprint->actions[number]);
    return footprint;
}

static void restore_signals(const fr_footprint *footprint)
{
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *before = &footprint->actions[number];
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != before->sa_handler)
            sigaction(number, before, NULL);
    }
}

static bool holds(char *const *variables, size_t count, const char *variable)
{
    for (size_t i = 0; i < count; i++) {
        if (variables[i] == variable)
            return true;
    }
    return false;
}

/*
 * The array is edited in place, as unsetenv() does it, since that cannot fail and frees nothing
 * that another thread may be reading. Only a variable that was unset needs the array to grow.
 */
static void restore_environment(const fr_footprint *footprint)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    size_t wanted = footprint->variable_count;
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
        if (holds(footprint->variables, wanted, environ[i]))
            environ[kept++] = environ[i];
    }
    if (environ)
        environ[kept] = NULL;
    for (size_t i = 0; i < wanted; i++) {
        if (!holds(environ, kept, footprint->variables[i]))
            putenv(footprint->variables[i]);
    }
}

void fr_footprint_restore(fr_footprint *footprint)
{
    restore_signals(footprint);
    restore_environment(footprint);
    free(footprint);
    pthread_mutex_unlock(&turn);
}
