/* Page tables, against a model that is a plain array of regions. */
#include "companions/ucs/page_table.h"
#include "support.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLOTS = 64,
    STEPS = 2000
};

typedef struct {
    ucs_pgtable_t table;
    unsigned directories, directory_limit;
    ucs_pgt_region_t *regions[SLOTS]; /* null where there is none */
} model;

typedef struct {
    ucs_pgt_region_t *regions[SLOTS];
    unsigned count;
} visited;

static ucs_pgt_dir_t *allocate_directory(const ucs_pgtable_t *table)
{
    model *m = (model *)table;
    if (m->directories == m->directory_limit)
        return NULL;
    m->directories++;
    return memset(malloc(sizeof(ucs_pgt_dir_t)), 0xee, sizeof(ucs_pgt_dir_t));
}

static void release_directory(const ucs_pgtable_t *table, ucs_pgt_dir_t *directory)
{
    ((model *)table)->directories--;
    free(directory);
}

static void start(model *m)
{
    *m = (model){.directory_limit = UINT_MAX};
    assert_int_equal(ucs_pgtable_init(&m->table, allocate_directory, release_directory), UCS_OK);
}

static void note(const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *arg)
{
    (void)table;
    visited *seen = arg;
    assert_true(seen->count < SLOTS);
    seen->regions[seen->count++] = region;
}

static void free_purged(const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *arg)
{
    assert_null(ucs_pgtable_lookup(table, region->start));
    ++*(unsigned *)arg;
    free(region);
}

static bool touches(const ucs_pgt_region_t *region, ucs_pgt_addr_t first, ucs_pgt_addr_t last)
{
    return region && region->start <= last && first < region->end;
}

static unsigned count_touching(const model *m, ucs_pgt_addr_t first, ucs_pgt_addr_t last)
{
    unsigned count = 0;
    for (int i = 0; i < SLOTS; i++)
        count += touches(m->regions[i], first, last);
    return count;
}

static void check_lookup(const model *m, ucs_pgt_addr_t address)
{
    const ucs_pgt_region_t *expected = NULL;
    for (int i = 0; i < SLOTS; i++) {
        if (touches(m->regions[i], address, address))
            expected = m->regions[i];
    }
    assert_ptr_equal(ucs_pgtable_lookup(&m->table, address), expected);
}

static void check_search(const model *m, ucs_pgt_addr_t first, ucs_pgt_addr_t last)
{
    visited seen = {0};
    ucs_pgtable_search_range(&m->table, first, last, note, &seen);
    assert_int_equal(seen.count, count_touching(m, first, last));
    for (unsigned i = 0; i < seen.count; i++) {
        assert_true(touches(seen.regions[i], first, last));
        assert_true(i == 0 || seen.regions[i - 1]->end <= seen.regions[i]->start);
    }
}

static ucs_pgt_addr_t random_below(ucs_pgt_addr_t limit)
{
    return ((ucs_pgt_addr_t)random() << 31 ^ (ucs_pgt_addr_t)random()) % limit;
}

/* Fills an empty slot, unless that would overlap; or empties a full one. */
static void toggle(model *m, int slot, ucs_pgt_region_t bounds)
{
    ucs_pgt_region_t *region = m->regions[slot];
    m->regions[slot] = NULL;
    if (region) {
        assert_int_equal(ucs_pgtable_remove(&m->table, region), UCS_OK);
    } else {
        region = memcpy(malloc(sizeof bounds), &bounds, sizeof bounds);
        bool overlaps = count_touching(m, bounds.start, bounds.end - 1) > 0;
        assert_int_equal(ucs_pgtable_insert(&m->table, region),
                         overlaps ? UCS_ERR_ALREADY_EXISTS : UCS_OK);
        if (!overlaps) {
            m->regions[slot] = region;
            return;
        }
    }
    assert_int_equal(ucs_pgtable_remove(&m->table, region), UCS_ERR_NO_ELEM);
    free(region);
}

/* Works at random among `units` units of alignment, from `base`. */
static void follow_model(ucs_pgt_addr_t base, ucs_pgt_addr_t units)
{
    model m;
    start(&m);
    for (int step = 0; step < STEPS; step++) {
        ucs_pgt_addr_t length = 1 + random_below(1 + (units / 8 >> random_below(8)));
        ucs_pgt_addr_t first = base + random_below(units - length + 1) * UCS_PGT_ADDR_ALIGN;
        ucs_pgt_addr_t end = first + length * UCS_PGT_ADDR_ALIGN;
        toggle(&m, (int)random_below(SLOTS), (ucs_pgt_region_t){first, end});

        assert_int_equal(m.table.num_regions, count_touching(&m, 0, ULONG_MAX));
        const ucs_pgt_addr_t probes[] = {first - 1, first, end - 1, end, first + (end - first) / 2};
        for (size_t i = 0; i < ucs_static_array_size(probes); i++)
            check_lookup(&m, probes[i]);
        check_search(&m, first, end - 1);
        check_search(&m, base, first);
        check_search(&m, end, ULONG_MAX);
    }

    unsigned expected = m.table.num_regions, purged = 0;
    assert_true(expected > 0);
    ucs_pgtable_purge(&m.table, free_purged, &purged);
    assert_int_equal(purged, expected);
    assert_int_equal(m.directories, 0);
    ucs_pgtable_cleanup(&m.table);
}

static void a_table_agrees_with_the_model(void **state)
{
    (void)state;
    srandom(1);
    follow_model(0, 300);
    follow_model(0x7fffffff0000, 1 << 16);
    follow_model(0, ULONG_MAX / UCS_PGT_ADDR_ALIGN);
    follow_model(-301UL * UCS_PGT_ADDR_ALIGN, 300);
}

static void a_shortage_at_any_step_changes_nothing(void **state)
{
    (void)state;
    model m;
    start(&m);
    ucs_pgt_region_t old = {0x1000, 0x1230}, new = {0x1230, 0x987654320};
    assert_int_equal(ucs_pgtable_insert(&m.table, &old), UCS_OK);
    unsigned before = m.directories;
    for (m.directory_limit = before; ucs_pgtable_insert(&m.table, &new) != UCS_OK;
         m.directory_limit++) {
        expect_log(1, "cannot get a directory");
        assert_int_equal(m.directories, before);
        assert_ptr_equal(ucs_pgtable_lookup(&m.table, old.end - 1), &old);
        assert_null(ucs_pgtable_lookup(&m.table, new.start));
    }
    assert_true(m.directory_limit > before + 4);

    ucs_pgtable_cleanup(&m.table);
    expect_log(1, "WARN: a page table is destroyed with 2 regions");
    assert_int_equal(m.directories, 0);
}

static void malformed_regions_are_refused(void **state)
{
    (void)state;
    model m;
    start(&m);
    ucs_pgt_region_t bad[] = {{16, 16}, {32, 16}, {8, 32}, {16, 40}};
    for (size_t i = 0; i < ucs_static_array_size(bad); i++)
        assert_int_equal(ucs_pgtable_insert(&m.table, &bad[i]), UCS_ERR_INVALID_PARAM);
    expect_log(ucs_static_array_size(bad), "is empty or not aligned");
    ucs_pgtable_cleanup(&m.table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOGGED_TEST(a_table_agrees_with_the_model),
        LOGGED_TEST(a_shortage_at_any_step_changes_nothing),
        LOGGED_TEST(malformed_regions_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
