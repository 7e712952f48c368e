/* Buffers, payloads and random numbers. */
#ifndef HARNESS_DATA_H
#define HARNESS_DATA_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Sizes on either side of any reasonable switch between eager and rendezvous protocols. */
#define SMALL ((size_t)40)
#define MEDIUM (20 * KIB + 3)
#define LARGE (2 * MIB + 5)

/* Zero, and sizes that reach every protocol. */
enum {
    TYPICAL_SIZES = 7
};
extern const size_t typical_sizes[TYPICAL_SIZES];

enum {
    UNTOUCHED = 0xa5
};

/* Memory that lasts until the role ends. */
void *scratch(size_t size);                /* zeroed */
void *blank(size_t size);                  /* filled with UNTOUCHED */
void *pattern(size_t size, uint64_t seed); /* filled by fill_pattern() */
void *guarded(size_t size);                /* blank, and followed at once by a forbidden page */

/* A structure that ends after `field`, as an older client's would. */
#define cut_after(type, field) \
    ((type *)guarded((offsetof(type, field) + size_of_field(type, field) + 7) & ~(size_t)7))

/* NOLINTNEXTLINE(bugprone-sizeof-expression): the field may well be a pointer. */
#define size_of_field(type, field) sizeof(((type *)0)->field)

/* Patterns differ from seed to seed and never repeat, and a shorter one starts a longer one. */
void fill_pattern(void *buffer, size_t size, uint64_t seed);
void check_pattern(const void *buffer, size_t size, uint64_t seed);
void check_untouched(const void *buffer, size_t size);

uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t limit);

/* Collects what a print call writes. The text lasts as scratch does. */
typedef struct {
    FILE *stream;
    char *text;
    size_t length;
} printout;

FILE *begin_printout(printout *output);
char *end_printout(printout *output);

#endif
