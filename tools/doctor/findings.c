#include "findings.h"

#include <string.h>

static list in_order;
static table by_subject;

static void trace_chain(finding *of, const object *about)
{
    for (const object *link = about; link; link = link->loader)
        list_add(&of->chain, link->file->shown);
    for (size_t low = 0, high = of->chain.count; low + 1 < high; low++, high--) {
        void *first = of->chain.items[low];
        of->chain.items[low] = of->chain.items[high - 1];
        of->chain.items[high - 1] = first;
    }
}

finding *findings_note(list *found, finding one, const object *about)
{
    finding *kept = keep(sizeof *kept);
    *kept = one;
    if (about)
        kept->file = about->file->shown;
    trace_chain(kept, about);
    list_add(found, kept);
    return kept;
}

finding *findings_repeat(const list *found, const finding *one)
{
    for_each (finding, other, *found) {
        if (strcmp(other->kind, one->kind) == 0 && strcmp(other->subject, one->subject) == 0)
            return other;
    }
    return NULL;
}

const finding *findings_obstacle(const list *found)
{
    for_each (const finding, one, *found) {
        if (one->stops_load)
            return one;
    }
    return NULL;
}

static void add_other(finding *to, const char *file)
{
    if (strcmp(to->file, file) != 0)
        list_add_text(&to->others, file);
}

/* Between equals, one that comes with a command is the more useful. */
static int weight(const finding *one)
{
    return one->is_folded ? 0 : 1 + 2 * (int)one->severity + (one->command != NULL);
}

void findings_add(const finding *found, const char *root)
{
    void **slot = table_slot(&by_subject, phrase("%s %s", found->kind, found->subject));
    finding *known = *slot;
    if (!known) {
        known = *slot = keep(sizeof *known);
        *known = *found;
        list_add(&in_order, known);
    } else if (weight(found) <= weight(known)) {
        add_other(known, found->file);
    } else {
        finding replaced = *known;
        *known = *found;
        known->affected = replaced.affected;
        add_other(known, replaced.file);
        for_each (const char, other, replaced.others)
            add_other(known, other);
        list_free(&replaced.others);
    }
    if (root && !found->is_folded)
        list_add_text(&known->affected, root);
}

const list *findings_all(void)
{
    static list sorted;
    list_free(&sorted);
    for (severity level = SEVERITIES; level-- > NOTE;) {
        for_each (finding, one, in_order) {
            if (one->severity == level)
                list_add(&sorted, one);
        }
    }
    return &sorted;
}
