#include "store.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *insist(void *memory)
{
    if (!memory) {
        fputs("ferrule doctor: out of memory\n", stderr);
        exit(2);
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return insist(calloc(count ? count : 1, size));
}

/* The room doubles whenever the count reaches a power of two. */
void list_add(list *to, const void *item)
{
    if ((to->count & (to->count - 1)) == 0)
        to->items = insist(realloc(to->items, (to->count ? 2 * to->count : 1) * sizeof(void *)));
    to->items[to->count++] = (void *)item;
}

bool list_add_text(list *to, const char *text)
{
    for_each (const char, known, *to) {
        if (strcmp(known, text) == 0)
            return false;
    }
    list_add(to, text);
    return true;
}

bool list_has(const list *in, const void *item)
{
    for (size_t i = 0; i < in->count; i++) {
        if (in->items[i] == item)
            return true;
    }
    return false;
}

void list_free(list *items)
{
    free(items->items);
    *items = (list){0};
}

static list kept;

void *keep(size_t size)
{
    void *memory = allocate(1, size);
    list_add(&kept, memory);
    return memory;
}

const char *phrase(const char *format, ...)
{
    char *text;
    va_list values;
    va_start(values, format);
    if (vasprintf(&text, format, values) < 0)
        text = NULL;
    va_end(values);
    list_add(&kept, insist(text));
    return text;
}

struct table_entry {
    const char *key;
    void *value;
};

uint32_t hash_text(const char *text)
{
    uint32_t hash = 2166136261U;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 16777619U;
    return hash;
}

static struct table_entry *find_entry(const table *in, const char *key)
{
    size_t at = hash_text(key);
    while (in->entries[at &= in->size - 1].key && strcmp(in->entries[at].key, key) != 0)
        at++;
    return &in->entries[at];
}

static void grow(table *small)
{
    table large = {.count = small->count, .size = small->size ? 2 * small->size : 64};
    large.entries = keep(large.size * sizeof *large.entries);
    for (size_t i = 0; i < small->size; i++) {
        if (small->entries[i].key)
            *find_entry(&large, small->entries[i].key) = small->entries[i];
    }
    *small = large;
}

void **table_slot(table *in, const char *key)
{
    if (2 * in->count >= in->size)
        grow(in);
    struct table_entry *entry = find_entry(in, key);
    if (!entry->key) {
        entry->key = phrase("%s", key);
        in->count++;
    }
    return &entry->value;
}

void *table_get(const table *in, const char *key)
{
    return in->size ? find_entry(in, key)->value : NULL;
}

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return !slash ? "." : slash == path ? "/" : phrase("%.*s", (int)(slash - path), path);
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool is_under(const char *path, const char *folder)
{
    return starts_with(path, folder) && (path[strlen(folder)] == '/' || !strcmp(folder, "/"));
}

size_t folders_in_common(const char *one, const char *other)
{
    size_t count = 0;
    for (; *one && *one == *other; one++, other++)
        count += *one == '/';
    return count;
}

bool matches_any(const char *patterns, const char *name)
{
    while (*patterns) {
        char pattern[64];
        size_t length = strcspn(patterns, " ");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}
