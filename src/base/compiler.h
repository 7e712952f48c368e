/* Small conveniences that the compiler provides. */
#ifndef FR_BASE_COMPILER_H
#define FR_BASE_COMPILER_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define fr_likely(condition) __builtin_expect(!!(condition), 1)
#define fr_unlikely(condition) __builtin_expect(!!(condition), 0)

/*
 * States an invariant of the engine's own, which debug and sanitizer builds check. It is never for
 * what a peer or an application can get wrong: that is an error to return.
 */
#define fr_assert(invariant) assert(invariant)

/* For the pieces of a hot path, and for the rare cases that must stay out of one. */
#define FR_INLINE static inline __attribute__((always_inline))
#define FR_NOINLINE __attribute__((noinline))

#define fr_container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define fr_count_of(array) (sizeof(array) / sizeof((array)[0]))

#define FR_CACHE_LINE 64
#define FR_KIB ((size_t)1024)
#define FR_MIB (1024 * FR_KIB)

static inline size_t fr_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t fr_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* `alignment` is a power of two. */
static inline size_t fr_align_up(size_t value, size_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

/* Starts taking a line away from other processors, ahead of a store to it. */
FR_INLINE void fr_prefetch_to_write(const void *address)
{
#if defined(__x86_64__) /* the builtin would only read it, unless built for a particular model */
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Tells the processor that this is a spin loop. */
static inline void fr_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/*
 * Waits for less than a clock can measure: each step is one multiplication, or about a nanosecond.
 * On x86-64 no later load starts until it is over.
 */
static inline void fr_stall(unsigned steps)
{
    for (uint64_t product = 1; steps; steps--) {
        product *= product;
        __asm__ volatile("" : "+r"(product));
    }
#if defined(__x86_64__)
    __builtin_ia32_lfence();
#endif
}

#endif
