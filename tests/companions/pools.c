/* Memory pools: growth, limits, alignment, and what the client's callbacks see. */
#include "companions/ucs/pool.h"
#include "support.h"

#include <stdbool.h>
#include <string.h>

enum {
    MOST_OBJECTS = 100
};

/* The callbacks find their counts as UCC's do, by casting the pool. */
typedef struct {
    ucs_mpool_t pool;
    unsigned chunks, objects;
    size_t largest_chunk, extra_bytes;
    bool out_of_memory;
} counted_pool;

static ucs_status_t allocate_chunk(ucs_mpool_t *pool, size_t *size, void **chunk)
{
    counted_pool *counts = (counted_pool *)pool;
    if (counts->out_of_memory)
        return UCS_ERR_NO_MEMORY;
    counts->chunks++;
    if (*size > counts->largest_chunk)
        counts->largest_chunk = *size;
    *size += counts->extra_bytes;
    return ucs_mpool_hugetlb_malloc(pool, size, chunk);
}

static void release_chunk(ucs_mpool_t *pool, void *chunk)
{
    ((counted_pool *)pool)->chunks--;
    ucs_mpool_hugetlb_free(pool, chunk);
}

static void make_object(ucs_mpool_t *pool, void *object, void *chunk)
{
    assert_true((char *)object > (char *)chunk);
    ((counted_pool *)pool)->objects++;
    *(char *)object = 'm';
}

static void destroy_object(ucs_mpool_t *pool, void *object)
{
    (void)object;
    ((counted_pool *)pool)->objects--;
}

static const ucs_mpool_ops_t ops = {allocate_chunk, release_chunk, make_object, destroy_object,
                                    NULL};

static ucs_mpool_params_t usual_params(void)
{
    ucs_mpool_params_t params;
    ucs_mpool_params_reset(&params);
    params.elem_size = 100;
    params.elems_per_chunk = 4;
    params.ops = &ops;
    params.name = "things";
    return params;
}

static void take(counted_pool *from, void **objects, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        objects[i] = ucs_mpool_get(&from->pool);
        assert_non_null(objects[i]);
    }
}

static void give_back_and_destroy(counted_pool *to, void **objects, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        ucs_mpool_put(objects[i]);
    ucs_mpool_cleanup(&to->pool, 1);
    assert_int_equal(to->chunks, 0);
    assert_int_equal(to->objects, 0);
}

static void check_shape(size_t size, size_t alignment, size_t offset)
{
    ucs_mpool_params_t params = usual_params();
    params.elem_size = size, params.alignment = alignment, params.align_offset = offset;
    counted_pool counts = {0};
    assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);

    void *objects[MOST_OBJECTS];
    take(&counts, objects, MOST_OBJECTS);
    for (unsigned i = 0; i < MOST_OBJECTS; i++) {
        assert_int_equal(((uintptr_t)objects[i] + offset) % alignment, 0);
        memset(objects[i], (int)i, size);
    }
    for (unsigned i = 0; i < MOST_OBJECTS; i++) {
        const char *bytes = objects[i];
        assert_true(bytes[0] == (char)i && bytes[size - 1] == (char)i);
        assert_ptr_equal(((ucs_mpool_elem_t *)objects[i])[-1].mpool->data->ops, &ops);
    }
    give_back_and_destroy(&counts, objects, MOST_OBJECTS);
}

static void objects_are_aligned_apart_and_lead_to_their_pool(void **state)
{
    (void)state;
    for (size_t alignment = 1; alignment <= 4096; alignment *= 4) {
        for (size_t size = 1; size < 6000; size = size * 3 + 1) {
            check_shape(size, alignment, 0);
            check_shape(size + 24, alignment, 24);
        }
    }
}

static void an_object_is_made_once_and_then_reused(void **state)
{
    (void)state;
    ucs_mpool_params_t params = usual_params();
    counted_pool counts = {0};
    assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);
    assert_int_equal(counts.chunks, 0);
    for (int mark = 'm'; mark < 'z'; mark++) {
        char *object = ucs_mpool_get(&counts.pool);
        assert_int_equal((*object)++, mark);
        ucs_mpool_put(object);
    }
    assert_int_equal(counts.chunks, 1);
    give_back_and_destroy(&counts, NULL, 0);
}

static void chunks_grow_by_the_factor_up_to_the_largest(void **state)
{
    (void)state;
    ucs_mpool_params_t params = usual_params();
    params.grow_factor = 2;
    params.max_chunk_size = 2200; /* 16 objects, at 128 bytes each */
    counted_pool counts = {0};
    assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);
    void *objects[4 + 8 + 16 + 16];
    take(&counts, objects, ucs_static_array_size(objects));
    assert_int_equal(counts.chunks, 4);
    assert_int_equal(counts.objects, ucs_static_array_size(objects));
    assert_true(counts.largest_chunk <= params.max_chunk_size);
    give_back_and_destroy(&counts, objects, ucs_static_array_size(objects));
}

static void check_limit(size_t extra_bytes, unsigned chunks)
{
    ucs_mpool_params_t params = usual_params();
    params.max_elems = 10;
    counted_pool counts = {.extra_bytes = extra_bytes};
    assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);
    void *objects[10];
    take(&counts, objects, 10);
    assert_null(ucs_mpool_get(&counts.pool));
    assert_int_equal(counts.chunks, chunks);
    assert_int_equal(counts.objects, 10);
    ucs_mpool_put(objects[3]);
    assert_ptr_equal(ucs_mpool_get(&counts.pool), objects[3]);
    give_back_and_destroy(&counts, objects, 10);
}

static void a_pool_stops_at_its_limit_however_large_its_chunks(void **state)
{
    (void)state;
    check_limit(0, 3);
    check_limit(1 << 20, 1);
}

static void a_pool_recovers_from_a_shortage(void **state)
{
    (void)state;
    ucs_mpool_params_t params = usual_params();
    counted_pool counts = {.out_of_memory = true};
    assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);
    assert_null(ucs_mpool_get(&counts.pool));
    expect_log(1, "ERROR: pool 'things' cannot get a chunk");
    counts.out_of_memory = false;
    void *object;
    take(&counts, &object, 1);
    give_back_and_destroy(&counts, &object, 1);
}

static void objects_left_in_use_are_reported_if_asked(void **state)
{
    (void)state;
    for (int leak_check = 0; leak_check <= 1; leak_check++) {
        ucs_mpool_params_t params = usual_params();
        counted_pool counts = {0};
        assert_int_equal(ucs_mpool_init(&params, &counts.pool), UCS_OK);
        void *objects[5];
        take(&counts, objects, 5);
        ucs_mpool_cleanup(&counts.pool, leak_check);
        expect_log(leak_check, "WARN: pool 'things' is destroyed with 5 of its objects in use");
        assert_int_equal(counts.chunks, 0);
        assert_int_equal(counts.objects, 5);
    }
}

static void impossible_pools_are_refused(void **state)
{
    (void)state;
    ucs_mpool_params_t bad[10];
    for (size_t i = 0; i < ucs_static_array_size(bad); i++)
        bad[i] = usual_params();
    bad[0].elem_size = 0;
    bad[1].elem_size = SIZE_MAX;
    bad[2].alignment = 0;
    bad[3].alignment = 48;
    bad[4].align_offset = 101;
    bad[5].elems_per_chunk = 0;
    bad[6].max_elems = 3;
    bad[7].grow_factor = 0.5;
    bad[8].max_chunk_size = 100;
    bad[9].ops = NULL;
    for (size_t i = 0; i < ucs_static_array_size(bad); i++) {
        ucs_mpool_t pool;
        assert_int_equal(ucs_mpool_init(&bad[i], &pool), UCS_ERR_INVALID_PARAM);
        expect_log(1, "ERROR: cannot make pool 'things': ");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOGGED_TEST(objects_are_aligned_apart_and_lead_to_their_pool),
        LOGGED_TEST(an_object_is_made_once_and_then_reused),
        LOGGED_TEST(chunks_grow_by_the_factor_up_to_the_largest),
        LOGGED_TEST(a_pool_stops_at_its_limit_however_large_its_chunks),
        LOGGED_TEST(a_pool_recovers_from_a_shortage),
        LOGGED_TEST(objects_left_in_use_are_reported_if_asked),
        LOGGED_TEST(impossible_pools_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
