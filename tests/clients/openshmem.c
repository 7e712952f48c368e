/*
 * Usage: openshmem TEST...
 * An OpenSHMEM program in which the PEs work on each other's memory and check the outcome.
 */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CAPACITY = 2 << 20,
    ROUNDS = 50
};

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static int me, pes, left, right;

static _Noreturn void fail(const char *condition, int line)
{
    fprintf(stderr, "PE %d, line %d: expected %s\n", me, line, condition);
    shmem_global_exit(1);
    abort();
}

static unsigned char pattern(int pe, size_t size, size_t i)
{
    return (unsigned char)((size_t)pe * 37 + size + i + i / 251);
}

static void fill(unsigned char *bytes, int pe, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = pattern(pe, size, i);
}

static void check_pattern(const unsigned char *bytes, int pe, size_t size)
{
    for (size_t i = 0; i < size; i++)
        CHECK(bytes[i] == pattern(pe, size, i));
}

typedef void transfer(void *to, const void *from, size_t size, int pe);

static void put_all_sizes(unsigned char *symmetric, transfer *put)
{
    unsigned char *source = malloc(CAPACITY);
    CHECK(source);
    for (size_t size = 1; size < CAPACITY; size = size * 4 + 1) {
        symmetric[size] = 0xee;
        fill(source, me, size);
        put(symmetric, source, size, right);
        shmem_barrier_all();
        check_pattern(symmetric, left, size);
        CHECK(symmetric[size] == 0xee);
        shmem_barrier_all();
    }
    free(source);
}

static void get_all_sizes(unsigned char *symmetric, transfer *get)
{
    unsigned char *copy = malloc(CAPACITY);
    CHECK(copy);
    for (size_t size = 1; size < CAPACITY; size = size * 4 + 1) {
        fill(symmetric, me, size);
        shmem_barrier_all();
        get(copy, symmetric, size, right);
        shmem_quiet();
        check_pattern(copy, right, size);
        shmem_barrier_all();
    }
    free(copy);
}

static void puts_arrive(void *symmetric)
{
    put_all_sizes(symmetric, shmem_putmem);
    put_all_sizes(symmetric, shmem_putmem_nbi);
}

static void gets_return_the_data(void *symmetric)
{
    get_all_sizes(symmetric, shmem_getmem);
    get_all_sizes(symmetric, shmem_getmem_nbi);
}

/* Whoever sees the flag, which is set by a put or an atomic in turn, must see the data too. */
static void a_fence_orders_data_before_a_flag(void *symmetric)
{
    enum {
        SIZE = 100000
    };
    static unsigned char source[SIZE];
    long *flag = symmetric;
    unsigned char *data = (unsigned char *)(flag + 1);

    *flag = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        shmem_barrier_all();
        fill(source, me + round, SIZE);
        shmem_putmem_nbi(data, source, SIZE, right);
        shmem_fence();
        if (round % 2)
            shmem_long_p(flag, round, right);
        else
            shmem_long_atomic_inc(flag, right);
        shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
        check_pattern(data, left + round, SIZE);
    }
}

static void wide_atomics_return_the_old_value(void *symmetric)
{
    const long high = 1L << 40;
    long *word = symmetric;
    *word = high;
    shmem_barrier_all();
    CHECK(shmem_long_atomic_fetch_add(word, 6, right) == high);
    CHECK(shmem_long_atomic_swap(word, -high, right) == high + 6);
    CHECK(shmem_long_atomic_compare_swap(word, 0, 1, right) == -high);
    CHECK(shmem_long_atomic_compare_swap(word, -high, 2, right) == -high);
    shmem_barrier_all();
    CHECK(*word == 2);
}

static void bitwise_atomics_combine_bits(void *symmetric)
{
    unsigned long *word = symmetric;
    *word = 0x06;
    shmem_barrier_all();
    CHECK(shmem_ulong_atomic_fetch_or(word, 0x0c, right) == 0x06);
    CHECK(shmem_ulong_atomic_fetch_and(word, 0x17, right) == 0x0e);
    CHECK(shmem_ulong_atomic_fetch_xor(word, 0x13, right) == 0x06);
    shmem_barrier_all();
    CHECK(*word == 0x15);
}

static void narrow_atomics_spare_the_next_word(void *symmetric)
{
    int *words = symmetric;
    words[0] = -1;
    words[1] = 7;
    shmem_barrier_all();
    CHECK(shmem_int_atomic_fetch_add(words, 4, right) == -1);
    CHECK(shmem_int_atomic_swap(words, -8, right) == 3);
    shmem_barrier_all();
    CHECK(words[0] == -8 && words[1] == 7);
}

static void narrow_comparisons_ignore_the_next_word(void *symmetric)
{
    int *words = symmetric;
    words[0] = -8;
    words[1] = 7;
    shmem_barrier_all();
    CHECK(shmem_int_atomic_compare_swap(words, 8, 1, right) == -8);
    CHECK(shmem_int_atomic_compare_swap(words, -8, 9, right) == -8);
    shmem_barrier_all();
    CHECK(words[0] == 9 && words[1] == 7);
}

/* The owner of the counters takes part, so its own updates race with those of the others. */
static void contended_atomics_lose_nothing(void *symmetric)
{
    long *tickets = symmetric, *ticket_sum = tickets + 1;
    *tickets = *ticket_sum = 0;
    shmem_barrier_all();
    for (int round = 0; round < ROUNDS; round++)
        shmem_long_atomic_add(ticket_sum, shmem_long_atomic_fetch_inc(tickets, 0), 0);
    shmem_barrier_all();

    long drawn = (long)pes * ROUNDS;
    CHECK(shmem_long_g(tickets, 0) == drawn);
    CHECK(shmem_long_g(ticket_sum, 0) == drawn * (drawn - 1) / 2);
}

static void a_lock_guards_a_plain_counter(void *symmetric)
{
    static long lock;
    long *counter = symmetric;
    *counter = 0;
    shmem_barrier_all();
    for (int round = 0; round < ROUNDS; round++) {
        shmem_set_lock(&lock);
        shmem_long_p(counter, shmem_long_g(counter, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(counter, 0) == (long)pes * ROUNDS);
}

static void a_barrier_completes_every_put(void *symmetric)
{
    int *slots = symmetric;
    for (int round = 1; round <= ROUNDS; round++) {
        for (int pe = 0; pe < pes; pe++)
            shmem_int_p(&slots[me], round * pes + me, pe);
        shmem_barrier_all();
        for (int pe = 0; pe < pes; pe++)
            CHECK(slots[pe] == round * pes + pe);
        shmem_barrier_all();
    }
}

static const struct test {
    const char *name;
    void (*body)(void *symmetric);
} tests[] = {
    {"puts", puts_arrive},
    {"gets", gets_return_the_data},
    {"fences", a_fence_orders_data_before_a_flag},
    {"atomics-64", wide_atomics_return_the_old_value},
    {"atomics-bitwise", bitwise_atomics_combine_bits},
    {"atomics-32", narrow_atomics_spare_the_next_word},
    {"compare-swap-32", narrow_comparisons_ignore_the_next_word},
    {"atomics-contended", contended_atomics_lose_nothing},
    {"locks", a_lock_guards_a_plain_counter},
    {"barriers", a_barrier_completes_every_put},
};

static const struct test *find_test(const char *name)
{
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        if (strcmp(tests[i].name, name) == 0)
            return &tests[i];
    }
    fail("the name of a test as each argument", __LINE__);
}

static void run(const struct test *test, void *symmetric, const char *place)
{
    test->body(symmetric);
    shmem_barrier_all();
    if (me == 0) {
        printf("passed: %s in %s\n", test->name, place);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    left = (me + pes - 1) % pes;
    right = (me + 1) % pes;

    /* The library allocates the heap, but only maps static data, so they take different paths. */
    static long static_data[CAPACITY / sizeof(long)];
    void *heap = shmem_malloc(CAPACITY);
    CHECK(heap);

    for (int i = 1; i < argc; i++) {
        run(find_test(argv[i]), heap, "the heap");
        run(find_test(argv[i]), static_data, "static data");
    }
    shmem_free(heap);
    shmem_finalize();
    return 0;
}
