#include "base/bypass.h"

#include <string.h>

#include "base/compiler.h"
#include "base/settings.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <x86intrin.h>

enum {
    FIRST_ZEN_FAMILY = 0x17,
    TICKS_WITHIN_CORE = 40, /* above what its own caches take, and below any other core's */
};

typedef enum {
    UNKNOWN,
    IMPOSSIBLE,
    POSSIBLE,
    PAYS,
} verdict;

static verdict ask_processor(void)
{
    unsigned a, b, c, d;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_CLFLUSHOPT))
        return IMPOSSIBLE;
    if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_AMD_ebx ||
        !__get_cpuid(1, &a, &b, &c, &d))
        return POSSIBLE;
    return (a >> 8 & 0xf) + (a >> 20 & 0xff) >= FIRST_ZEN_FAMILY ? PAYS : POSSIBLE;
}

/* Asked once, since under a hypervisor each cpuid takes microseconds. */
bool fr_bypass_chosen(uint64_t setting)
{
    static _Atomic verdict known;
    if (setting && known == UNKNOWN)
        known = ask_processor();
    return setting && known >= (setting == FR_AUTO ? PAYS : POSSIBLE);
}

FR_INLINE int64_t ticks_to_load(const _Atomic uint64_t *word, uint64_t *value)
{
    _mm_lfence();
    uint64_t start = __rdtsc();
    _mm_lfence();
    *value = atomic_load_explicit(word, memory_order_relaxed);
    _mm_lfence();
    return (int64_t)(__rdtsc() - start);
}

/* The second load finds the line at hand, and so measures the measuring. */
bool fr_bypass_timed_load(const _Atomic uint64_t *word, uint64_t *value)
{
    int64_t first = ticks_to_load(word, value);
    return first - ticks_to_load(word, value) > TICKS_WITHIN_CORE;
}

void fr_bypass_evict(const void *lines, size_t length)
{
    for (size_t at = 0; at < length; at += FR_CACHE_LINE)
        __asm__ volatile("clflushopt %0" : : "m"(((const char *)lines)[at]));
}

FR_INLINE void write_line(char *to, const char *from)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < FR_CACHE_LINE; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
}

/* Only a whole line gets past the cache at full speed, hence the zeros. */
void fr_bypass_copy(void *to, const void *from, size_t length)
{
    size_t done = fr_min(length, -(uintptr_t)to % FR_CACHE_LINE);
    memcpy(to, from, done);
    for (; length - done >= FR_CACHE_LINE; done += FR_CACHE_LINE)
        write_line((char *)to + done, (const char *)from + done);
    if (done < length) {
        char last[FR_CACHE_LINE] = {0};
        memcpy(last, (const char *)from + done, length - done);
        write_line((char *)to + done, last);
    }
    _mm_sfence();
}

#else

bool fr_bypass_chosen(uint64_t setting)
{
    (void)setting;
    return false;
}

bool fr_bypass_timed_load(const _Atomic uint64_t *word, uint64_t *value)
{
    *value = *word;
    return false;
}

void fr_bypass_evict(const void *lines, size_t length)
{
    (void)lines, (void)length;
}

void fr_bypass_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

#endif
