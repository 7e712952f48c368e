#include "harness.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const size_t typical_sizes[TYPICAL_SIZES] = {0, 1, SMALL, 1000, MEDIUM, 200 * KIB + 1, LARGE};

/* Never freed, but reachable, so that a leak report is always about the library or a test. */
typedef struct block {
    struct block *next;
    max_align_t data[];
} block;

static block *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

void *scratch(size_t size)
{
    block *fresh = calloc(1, sizeof *fresh + size);
    check(fresh);
    pthread_mutex_lock(&blocks_lock);
    fresh->next = blocks;
    blocks = fresh;
    pthread_mutex_unlock(&blocks_lock);
    return fresh->data;
}

void *blank(size_t size)
{
    return memset(scratch(size), UNTOUCHED, size);
}

void *pattern(size_t size, uint64_t seed)
{
    void *buffer = scratch(size);
    fill_pattern(buffer, size, seed);
    return buffer;
}

void *guarded(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = (size + page - 1) / page * page;
    char *base =
        mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(base != MAP_FAILED);
    check(mprotect(base + usable, page, PROT_NONE) == 0);
    return memset(base + usable - size, UNTOUCHED, size);
}

static const uint64_t golden_ratio = 0x9e3779b97f4a7c15;

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += golden_ratio;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

uint64_t random_below(uint64_t *state, uint64_t limit)
{
    return random_next(state) % limit;
}

void fill_pattern(void *buffer, size_t size, uint64_t seed)
{
    uint64_t word = random_next(&seed);
    size_t offset = 0;
    for (; offset + sizeof word <= size; offset += sizeof word, word += golden_ratio)
        memcpy((char *)buffer + offset, &word, sizeof word);
    if (offset < size)
        memcpy((char *)buffer + offset, &word, size - offset);
}

void check_pattern(const void *buffer, size_t size, uint64_t seed)
{
    const char *bytes = buffer;
    uint64_t word = random_next(&seed);
    size_t offset = 0;
    while (offset + sizeof word <= size && memcmp(bytes + offset, &word, sizeof word) == 0) {
        offset += sizeof word;
        word += golden_ratio;
    }
    size_t left = size - offset;
    if (left >= sizeof word || (left > 0 && memcmp(bytes + offset, &word, left) != 0))
        fail_test("a payload of %zu bytes is wrong in the word at offset %zu", size, offset);
}

void check_untouched(const void *buffer, size_t size)
{
    const unsigned char *bytes = buffer;
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != UNTOUCHED)
            fail_test("byte %zu of %zu that should be untouched holds %#x", i, size, bytes[i]);
}

FILE *begin_printout(printout *output)
{
    output->stream = open_memstream(&output->text, &output->length);
    check(output->stream);
    return output->stream;
}

char *end_printout(printout *output)
{
    check(fclose(output->stream) == 0);
    char *text = memcpy(scratch(output->length + 1), output->text, output->length);
    free(output->text);
    return text;
}
