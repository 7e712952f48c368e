/*
 * A radix tree. Each entry stands for a range of addresses, which a directory divides evenly among
 * its own entries. A region is written into the largest entries that it fills, and no directory is
 * ever left empty.
 */
#include "companions/ucs/page_table.h"

#include "companions/report.h"

#include <limits.h>
#include <stdbool.h>

enum {
    IS_REGION = 1,
    IS_DIRECTORY = 2
};

/* Both ends are included, so that a range can hold every address. */
typedef struct {
    ucs_pgt_addr_t first, last;
} range;

static const range everything = {0, ULONG_MAX};

static bool overlap(range a, range b)
{
    return a.first <= b.last && b.first <= a.last;
}

static range range_of(const ucs_pgt_region_t *region)
{
    return (range){region->start, region->end - 1};
}

/* What one entry stands for in a directory that stands for `whole`. */
static range part_of(range whole, unsigned index)
{
    ucs_pgt_addr_t length = (whole.last - whole.first) / UCS_PGT_ENTRIES_PER_DIR + 1;
    ucs_pgt_addr_t first = whole.first + index * length;
    return (range){first, first + (length - 1)};
}

/* What an entry points to, or null if that is not of this `kind`. */
static void *target(ucs_pgt_entry_t entry, ucs_pgt_addr_t kind)
{
    return entry.value & kind ? (void *)(entry.value - kind) : NULL;
}

static ucs_pgt_region_t *lowest_region(ucs_pgt_entry_t entry, range span, range wanted)
{
    if (!overlap(span, wanted))
        return NULL;
    const ucs_pgt_dir_t *directory = target(entry, IS_DIRECTORY);
    ucs_pgt_region_t *found = target(entry, IS_REGION);
    for (unsigned i = 0; directory && !found && i < UCS_PGT_ENTRIES_PER_DIR; i++) {
        if (directory->entries[i].value)
            found = lowest_region(directory->entries[i], part_of(span, i), wanted);
    }
    return found;
}

static void recount(ucs_pgt_dir_t *directory)
{
    directory->count = 0;
    for (unsigned i = 0; i < UCS_PGT_ENTRIES_PER_DIR; i++)
        directory->count += directory->entries[i].value != 0;
}

/* The region overlaps no other. If memory runs out, the caller erases what was written. */
static bool write_region(ucs_pgtable_t *table, ucs_pgt_entry_t *entry, range span,
                         ucs_pgt_region_t *region)
{
    range wanted = range_of(region);
    if (!overlap(span, wanted))
        return true;
    if (wanted.first <= span.first && span.last <= wanted.last) {
        entry->value = (ucs_pgt_addr_t)region | IS_REGION;
        return true;
    }

    ucs_pgt_dir_t *directory = target(*entry, IS_DIRECTORY);
    if (!directory) {
        directory = table->pgd_alloc_cb(table);
        if (!directory)
            return false;
        *directory = (ucs_pgt_dir_t){0};
        entry->value = (ucs_pgt_addr_t)directory | IS_DIRECTORY;
    }
    bool written = true;
    for (unsigned i = 0; written && i < UCS_PGT_ENTRIES_PER_DIR; i++)
        written = write_region(table, &directory->entries[i], part_of(span, i), region);
    recount(directory);
    return written;
}

/* `unwanted` cuts through no region. */
static void erase(ucs_pgtable_t *table, ucs_pgt_entry_t *entry, range span, range unwanted)
{
    if (!overlap(span, unwanted))
        return;
    ucs_pgt_dir_t *directory = target(*entry, IS_DIRECTORY);
    if (directory) {
        for (unsigned i = 0; i < UCS_PGT_ENTRIES_PER_DIR; i++)
            erase(table, &directory->entries[i], part_of(span, i), unwanted);
        recount(directory);
        if (directory->count > 0)
            return;
        table->pgd_release_cb(table, directory);
    }
    entry->value = 0;
}

ucs_status_t ucs_pgtable_init(ucs_pgtable_t *table, fr_directory_allocator *allocate,
                              fr_directory_releaser *release)
{
    *table = (ucs_pgtable_t){.pgd_alloc_cb = allocate, .pgd_release_cb = release};
    return UCS_OK;
}

void ucs_pgtable_cleanup(ucs_pgtable_t *table)
{
    if (table->num_regions > 0)
        fr_report(UCS_LOG_LEVEL_WARN, "a page table is destroyed with %u regions in it",
                  table->num_regions);
    erase(table, &table->root, everything, everything);
    table->num_regions = 0;
}

ucs_status_t ucs_pgtable_insert(ucs_pgtable_t *table, ucs_pgt_region_t *region)
{
    if (region->start >= region->end || (region->start | region->end) % UCS_PGT_ADDR_ALIGN != 0)
        return fr_report_failure(UCS_ERR_INVALID_PARAM,
                                 "the region from %#lx to %#lx is empty or not aligned to %d bytes",
                                 region->start, region->end, UCS_PGT_ADDR_ALIGN);
    if (lowest_region(table->root, everything, range_of(region)))
        return UCS_ERR_ALREADY_EXISTS;
    if (!write_region(table, &table->root, everything, region)) {
        erase(table, &table->root, everything, range_of(region));
        return fr_report_failure(UCS_ERR_NO_MEMORY, "a page table cannot get a directory");
    }
    table->num_regions++;
    return UCS_OK;
}

ucs_status_t ucs_pgtable_remove(ucs_pgtable_t *table, ucs_pgt_region_t *region)
{
    if (ucs_pgtable_lookup(table, region->start) != region)
        return UCS_ERR_NO_ELEM;
    erase(table, &table->root, everything, range_of(region));
    table->num_regions--;
    return UCS_OK;
}

/* Each directory is indexed by the next digit of the address, from the highest. */
ucs_pgt_region_t *ucs_pgtable_lookup(const ucs_pgtable_t *table, ucs_pgt_addr_t address)
{
    const ucs_pgt_addr_t highest_digit = ULONG_MAX / UCS_PGT_ENTRIES_PER_DIR + 1;
    ucs_pgt_entry_t entry = table->root;
    for (const ucs_pgt_dir_t *directory; (directory = target(entry, IS_DIRECTORY));) {
        entry = directory->entries[address / highest_digit];
        address *= UCS_PGT_ENTRIES_PER_DIR;
    }
    return target(entry, IS_REGION);
}

/* Every step starts again from the root, since the visitor may have changed the tree. */
void ucs_pgtable_search_range(const ucs_pgtable_t *table, ucs_pgt_addr_t first, ucs_pgt_addr_t last,
                              fr_region_visitor *visit, void *arg)
{
    ucs_pgt_region_t *region;
    while (first <= last &&
           (region = lowest_region(table->root, everything, (range){first, last}))) {
        first = region->end;
        visit(table, region, arg);
    }
}

void ucs_pgtable_purge(ucs_pgtable_t *table, fr_region_visitor *visit, void *arg)
{
    ucs_pgt_region_t *region;
    while ((region = lowest_region(table->root, everything, everything)) &&
           ucs_pgtable_remove(table, region) == UCS_OK) {
        if (visit)
            visit(table, region, arg);
    }
}
