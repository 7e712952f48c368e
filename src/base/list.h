/* An intrusive, circular, doubly linked list. Heads and nodes have the same type. */
#ifndef FR_BASE_LIST_H
#define FR_BASE_LIST_H

#include <stdbool.h>

#include "base/compiler.h"

typedef struct fr_list {
    struct fr_list *next, *prev;
} fr_list;

static inline void fr_list_init(fr_list *list)
{
    list->next = list->prev = list;
}

/* Initialises each of several heads or nodes. */
#define FR_LISTS_INIT(...)                                                    \
    for (fr_list **each_ = (fr_list *[]){__VA_ARGS__, NULL}; *each_; each_++) \
    fr_list_init(*each_)

static inline bool fr_list_empty(const fr_list *list)
{
    return list->next == list;
}

/* Meaningful for a node that was initialised, and that leaves its lists by fr_list_detach(). */
static inline bool fr_list_linked(const fr_list *node)
{
    return node->next != node;
}

static inline void fr_list_insert_after(fr_list *place, fr_list *node)
{
    fr_list *next = place->next;
    node->prev = place;
    node->next = next;
    next->prev = node;
    place->next = node;
}

static inline void fr_list_append(fr_list *list, fr_list *node)
{
    fr_list *last = list->prev;
    node->prev = last;
    node->next = list;
    last->next = node;
    list->prev = node;
}

/* Appends a node unless it is linked already. */
static inline void fr_list_ensure(fr_list *list, fr_list *node)
{
    if (!fr_list_linked(node))
        fr_list_append(list, node);
}

/* Leaves the node's own pointers stale. */
static inline void fr_list_remove(fr_list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
}

/* Leaves the node unlinked, and so is harmless to repeat. */
static inline void fr_list_detach(fr_list *node)
{
    fr_list_remove(node);
    fr_list_init(node);
}

static inline void fr_list_move(fr_list *list, fr_list *node)
{
    fr_list_remove(node);
    fr_list_append(list, node);
}

/* Detaches and returns the first node of a list that is not empty. */
static inline fr_list *fr_list_shift(fr_list *list)
{
    fr_list *node = list->next;
    list->next = node->next;
    node->next->prev = list;
    fr_list_init(node);
    return node;
}

/* Makes `to` the head of all that `from` held, and leaves `from` empty. */
static inline void fr_list_take(fr_list *to, fr_list *from)
{
    fr_list_insert_after(from, to);
    fr_list_detach(from);
}

#define fr_list_first(list, type, member) fr_container_of((list)->next, type, member)
#define fr_list_pop(list, type, member) fr_container_of(fr_list_shift(list), type, member)

// NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name being declared
#define fr_list_each(at, list) for (fr_list *at = (list)->next; at != (list); at = at->next)

/* The body may remove `at`, and no other node. */
#define fr_list_each_safe(at, list) \
    for (fr_list *at = (list)->next, *after = at->next; at != (list); at = after, after = at->next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
