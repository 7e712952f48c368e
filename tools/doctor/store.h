/* Memory, lists and tables for a command that runs once: what is kept lasts until it exits. */
#ifndef DOCTOR_STORE_H
#define DOCTOR_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Zeroed, and for the caller to free. Exits if there is no memory. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);

/* Each lasts until the exit. */
__attribute__((returns_nonnull)) void *keep(size_t size);
__attribute__((format(printf, 1, 2), returns_nonnull)) const char *phrase(const char *format, ...);

/* All zeros is an empty list, and an empty table. */
typedef struct {
    void **items;
    size_t count;
} list;

void list_add(list *to, const void *item);

/* Adds the text unless an equal one is there, and returns whether it did. */
bool list_add_text(list *to, const char *text);

bool list_has(const list *in, const void *item);
void list_free(list *items);

/* The list must not grow meanwhile. */
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared
#define for_each(type, item, in)                                                                 \
    for (type * item, **at_##item = (type **)(in).items;                                         \
         at_##item && at_##item < (type **)(in).items + (in).count && (item = *at_##item, true); \
         at_##item++)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    struct table_entry *entries;
    size_t count, size;
} table;

uint32_t hash_text(const char *text);

/* Where the key's value is, which starts as null. Valid until the next key is added. */
void **table_slot(table *in, const char *key);
void *table_get(const table *in, const char *key);

const char *base_name(const char *path);
const char *folder_of(const char *path);
bool starts_with(const char *text, const char *start);
bool is_under(const char *path, const char *folder);
size_t folders_in_common(const char *one, const char *other);

/* Whether the name fits any of some shell patterns, which are separated by spaces. */
bool matches_any(const char *patterns, const char *name);

#endif
