#include "base/loads.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * dl_iterate_phdr() reports the count, but takes a process-wide lock to do it, which costs as much
 * as a whole small send. The public list of libraries is no use either: dlclose() frees its nodes.
 *
 * glibc keeps the count in its loader's private state, one or two locks past the lock that
 * dl_iterate_phdr() holds. A word is believed only if it lies there and has the reported value.
 * Nothing is written, and under any other layout the callers simply ask each time.
 */
#ifdef __GLIBC__

typedef struct {
    const char *state;
    size_t size;
    const volatile uint64_t *counter;
} counter_search;

static int search_state(struct dl_phdr_info *library, size_t size, void *arg)
{
    (void)size;
    counter_search *search = arg;
    const size_t lock_size = sizeof(pthread_mutex_t);
    pid_t self = (pid_t)syscall(SYS_gettid); /* glibc 2.28 has no wrapper */
    for (size_t at = 0; at + 3 * lock_size <= search->size; at += sizeof(uint64_t)) {
        const pthread_mutex_t *lock = (const void *)(search->state + at);
        if (lock->__data.__owner != self || lock->__data.__kind != PTHREAD_MUTEX_RECURSIVE_NP)
            continue;
        for (size_t locks = 1; locks <= 2 && !search->counter; locks++) {
            const uint64_t *word = (const void *)(search->state + at + locks * lock_size);
            if (*word == library->dlpi_adds)
                search->counter = word;
        }
    }
    return 1;
}

const volatile uint64_t *fr_loads_find_counter(void)
{
    counter_search search = {.state = dlsym(RTLD_DEFAULT, "_rtld_global")};
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    if (!search.state || !dladdr1(search.state, &info, (void **)&symbol, RTLD_DL_SYMENT) ||
        !symbol) {
        dlerror();
        return NULL;
    }
    search.size = symbol->st_size;
    dl_iterate_phdr(search_state, &search);
    return search.counter;
}

#else

const volatile uint64_t *fr_loads_find_counter(void)
{
    return NULL;
}

#endif

typedef struct {
    const char *prefix;
    uint64_t old_count, count;
    char *path;
} library_search;

static int search_library(struct dl_phdr_info *library, size_t size, void *arg)
{
    (void)size;
    library_search *search = arg;
    search->count = library->dlpi_adds;
    if (search->count == search->old_count)
        return 1;
    if (strncmp(basename(library->dlpi_name), search->prefix, strlen(search->prefix)) != 0)
        return 0;
    snprintf(search->path, PATH_MAX, "%s", library->dlpi_name);
    return 1;
}

void *fr_loads_find_library(const char *prefix, uint64_t *count)
{
    char path[PATH_MAX];
    path[0] = '\0';
    library_search search = {prefix, *count, 0, path};
    dl_iterate_phdr(search_library, &search);
    if (!path[0]) {
        *count = search.count;
        return NULL;
    }
    /* This waits if another thread is still loading it. */
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}
