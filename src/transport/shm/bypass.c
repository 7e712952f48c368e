#include "transport/shm/bypass.h"

#include <stdatomic.h>
#include <string.h>

#include "base/copy.h"
#include "base/settings/settings.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <emmintrin.h>

enum {
    FIRST_ZEN_FAMILY = 0x17
};

/* Asked once, since under a hypervisor each cpuid takes microseconds. */
static bool is_zen(void)
{
    static atomic_int known = -1;
    unsigned a, b, c, d;
    if (known < 0)
        known = __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx &&
                __get_cpuid(1, &a, &b, &c, &d) &&
                (a >> 8 & 0xf) + (a >> 20 & 0xff) >= FIRST_ZEN_FAMILY;
    return known;
}

bool fr_bypass_chosen(uint64_t setting)
{
    return setting == FR_AUTO ? is_zen() : setting != 0;
}

void fr_bypass_line(char *to, const char *from)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < FR_CACHE_LINE; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
}

/* From registers: a line put together on the stack could not be loaded until the fence was over. */
void fr_bypass_word(char *to, uint64_t word)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < FR_CACHE_LINE; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_cvtsi64_si128(at ? 0 : (long long)word));
}

/* Only a whole line gets past the cache at full speed, hence the zeros. */
void fr_bypass_copy(void *to, const void *from, size_t length)
{
    size_t done = fr_min(length, -(uintptr_t)to % FR_CACHE_LINE);
    fr_copy(to, from, done);
    for (; length - done >= FR_CACHE_LINE; done += FR_CACHE_LINE)
        fr_bypass_line((char *)to + done, (const char *)from + done);
    if (done < length) {
        char last[FR_CACHE_LINE] = {0};
        memcpy(last, (const char *)from + done, length - done);
        fr_bypass_line((char *)to + done, last);
    }
}

void fr_bypass_fence(void)
{
    _mm_sfence();
}

#else

bool fr_bypass_chosen(uint64_t setting)
{
    (void)setting;
    return false;
}

void fr_bypass_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

void fr_bypass_line(char *to, const char *from)
{
    memcpy(to, from, FR_CACHE_LINE);
}

void fr_bypass_word(char *to, uint64_t word)
{
    uint64_t line[FR_CACHE_LINE / sizeof word] = {word};
    memcpy(to, line, sizeof line);
}

void fr_bypass_fence(void)
{
    atomic_thread_fence(memory_order_release);
}

#endif
