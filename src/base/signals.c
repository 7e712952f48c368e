#include "base/signals.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <link.h>
#include <string.h>

#include "base/system.h"

enum {
    MOST_LIBRARIES = 512
};

typedef const struct link_map library;

/* A search for `target` among the libraries that others need, directly or not. */
typedef struct {
    const char *const *suspects;
    const char *target_name;
    library *program, *target;
    library *reached[MOST_LIBRARIES];
    size_t count;
} search;

void fr_signals_record(fr_signals *before)
{
    *before = (fr_signals){.alone = fr_count_threads() == 1};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before->actions[number]);
}

static bool is_suspect(const search *walk, library *candidate)
{
    for (const char *const *pattern = walk->suspects; *pattern; pattern++) {
        if (fnmatch(*pattern, candidate->l_name, 0) == 0)
            return true;
    }
    return false;
}

static bool has_reached(const search *walk, library *candidate)
{
    for (size_t i = 0; i < walk->count; i++) {
        if (walk->reached[i] == candidate)
            return true;
    }
    return false;
}

static void reach(search *walk, library *found)
{
    if (walk->count < MOST_LIBRARIES && !has_reached(walk, found))
        walk->reached[walk->count++] = found;
}

static const char *string_table(library *owner)
{
    for (const ElfW(Dyn) *entry = owner->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        /* The loader leaves an offset here if it cannot write to the section. */
        ElfW(Addr) address = entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRTAB)
            return (const char *)(address < owner->l_addr ? owner->l_addr + address : address);
    }
    return NULL;
}

/* Follows DT_NEEDED from the libraries reached so far, without entering a further suspect. */
static bool leads_to_target(search *walk)
{
    for (size_t i = 0; i < walk->count; i++) {
        const char *strings = string_table(walk->reached[i]);
        for (const ElfW(Dyn) *entry = walk->reached[i]->l_ld; strings && entry->d_tag != DT_NULL;
             entry++) {
            if (entry->d_tag != DT_NEEDED)
                continue;
            const char *name = basename(strings + entry->d_un.d_val);
            for (library *other = walk->program; other; other = other->l_next) {
                if (strcmp(basename(other->l_name), name) == 0 && !is_suspect(walk, other))
                    reach(walk, other);
            }
        }
    }
    return has_reached(walk, walk->target);
}

/* Positive if only suspects need the target. dl_iterate_phdr() calls it, for the loader's lock. */
static int only_suspects_need(struct dl_phdr_info *first, size_t size, void *arg)
{
    (void)first, (void)size;
    search *walk = arg;
    walk->target = walk->program;
    while (walk->target && strcmp(walk->target->l_name, walk->target_name) != 0)
        walk->target = walk->target->l_next;
    if (!walk->target) /* it is the program itself, whose name is empty here */
        return -1;
    reach(walk, walk->program);
    if (leads_to_target(walk))
        return -1;
    walk->count = 0;
    for (library *other = walk->program; other; other = other->l_next) {
        if (is_suspect(walk, other))
            reach(walk, other);
    }
    return leads_to_target(walk) ? 1 : -1;
}

static bool is_suspects_code(void *address, const char *const *suspects)
{
    Dl_info owner;
    search walk = {.suspects = suspects};
    if (!dladdr(address, &owner) ||
        dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, (void *)&walk.program) != 0)
        return false;
    walk.target_name = owner.dli_fname;
    return dl_iterate_phdr(only_suspects_need, &walk) > 0;
}

void fr_signals_restore(const fr_signals *before, const char *const *suspects)
{
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *old = &before->actions[number];
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != old->sa_handler &&
            (before->alone || is_suspects_code((void *)now.sa_handler, suspects)))
            sigaction(number, old, NULL);
    }
}
