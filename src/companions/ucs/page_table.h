/*
 * A map from addresses to the regions that hold them, which do not overlap. The client owns the
 * regions, allocates the directories, and does any locking. The layouts are UCX's.
 */
#ifndef FR_COMPANIONS_UCS_PAGE_TABLE_H
#define FR_COMPANIONS_UCS_PAGE_TABLE_H

#include <ucs/type/status.h>

#define UCS_PGT_ADDR_ALIGN 16
#define UCS_PGT_ENTRIES_PER_DIR 16

FERRULE_BEGIN_EXPORTS

typedef unsigned long ucs_pgt_addr_t;

/* Both bounds are multiples of UCS_PGT_ADDR_ALIGN, and `end` is outside the region. */
typedef struct {
    ucs_pgt_addr_t start, end;
} ucs_pgt_region_t;

/* Zero, or the address of a region or a directory, with a low bit that says which. */
typedef struct {
    ucs_pgt_addr_t value;
} ucs_pgt_entry_t;

typedef struct {
    ucs_pgt_entry_t entries[UCS_PGT_ENTRIES_PER_DIR];
    unsigned count; /* of the entries that are not zero */
} ucs_pgt_dir_t;

typedef struct ucs_pgtable ucs_pgtable_t;
typedef ucs_pgt_dir_t *fr_directory_allocator(const ucs_pgtable_t *table);
typedef void fr_directory_releaser(const ucs_pgtable_t *table, ucs_pgt_dir_t *directory);

/* It may remove the region that it is given, and free it. */
typedef void fr_region_visitor(const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *arg);

struct ucs_pgtable {
    ucs_pgt_entry_t root;
    ucs_pgt_addr_t base, mask; /* unused, like `shift`: the root always spans every address */
    unsigned shift;
    unsigned num_regions;
    fr_directory_allocator *pgd_alloc_cb;
    fr_directory_releaser *pgd_release_cb;
};

ucs_status_t ucs_pgtable_init(ucs_pgtable_t *table, fr_directory_allocator *allocate,
                              fr_directory_releaser *release);

/* Warns if regions remain, and releases the directories without touching those regions. */
void ucs_pgtable_cleanup(ucs_pgtable_t *table);

/* UCS_ERR_ALREADY_EXISTS if the region overlaps another. A failure leaves the table as it was. */
ucs_status_t ucs_pgtable_insert(ucs_pgtable_t *table, ucs_pgt_region_t *region);

/* UCS_ERR_NO_ELEM unless this very region is in the table. */
ucs_status_t ucs_pgtable_remove(ucs_pgtable_t *table, ucs_pgt_region_t *region);

ucs_pgt_region_t *ucs_pgtable_lookup(const ucs_pgtable_t *table, ucs_pgt_addr_t address);

/* Visits each region that has an address from `first` to `last` inclusive, from the lowest. */
void ucs_pgtable_search_range(const ucs_pgtable_t *table, ucs_pgt_addr_t first, ucs_pgt_addr_t last,
                              fr_region_visitor *visit, void *arg);

/* Removes each region, and then visits it. */
void ucs_pgtable_purge(ucs_pgtable_t *table, fr_region_visitor *visit, void *arg);

FERRULE_END_EXPORTS

#endif
