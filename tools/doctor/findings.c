#include "findings.h"

#include <string.h>

static list in_order;
static table by_subject;

static void add_other(finding *to, const char *file)
{
    for_each (const char, known, to->others) {
        if (strcmp(known, file) == 0)
            return;
    }
    if (strcmp(to->file, file) != 0)
        list_add(&to->others, file);
}

static void trace_chain(finding *of, const object *about)
{
    list_free(&of->chain);
    for (const object *link = about; link; link = link->loader)
        list_add(&of->chain, link->file->shown);
    for (size_t low = 0, high = of->chain.count; low + 1 < high; low++, high--) {
        void *first = of->chain.items[low];
        of->chain.items[low] = of->chain.items[high - 1];
        of->chain.items[high - 1] = first;
    }
}

void findings_add(finding found, const object *about)
{
    if (about)
        found.file = about->file->shown;
    void **slot = table_slot(&by_subject, phrase("%s %s", found.kind, found.subject));
    finding *known = *slot;
    if (!known) {
        known = *slot = keep(sizeof *known);
        list_add(&in_order, known);
    } else if (found.severity <= known->severity) {
        add_other(known, found.file);
        return;
    }

    finding replaced = *known;
    *known = found;
    known->chain = replaced.chain;
    trace_chain(known, about);
    if (replaced.file)
        add_other(known, replaced.file);
    for_each (const char, other, replaced.others)
        add_other(known, other);
    list_free(&replaced.others);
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
