#include "base/bypass.h"

#include <stdatomic.h>
#include <string.h>

#include "base/copy.h"
#include "base/settings.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <emmintrin.h>

enum {
    FIRST_ZEN_FAMILY = 0x17
};

static bool is_zen(void)
{
    unsigned a, b, c, d;
    if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_AMD_ebx ||
        !__get_cpuid(1, &a, &b, &c, &d))
        return false;
    return (a >> 8 & 0xf) + (a >> 20 & 0xff) >= FIRST_ZEN_FAMILY;
}

/* Asked once, since under a hypervisor each cpuid takes microseconds. */
bool fr_bypass_chosen(uint64_t setting)
{
    static atomic_int zen = -1;
    if (setting == FR_AUTO && zen < 0)
        zen = is_zen();
    return setting == FR_AUTO ? zen != 0 : setting != 0;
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
    fr_copy(to, from, done);
    for (; length - done >= FR_CACHE_LINE; done += FR_CACHE_LINE)
        write_line((char *)to + done, (const char *)from + done);
    if (done < length) {
        char last[FR_CACHE_LINE] = {0};
        memcpy(last, (const char *)from + done, length - done);
        write_line((char *)to + done, last);
    }
    _mm_sfence();
}

void fr_bypass_line(void *to, const void *from)
{
    write_line(to, from);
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

void fr_bypass_line(void *to, const void *from)
{
    memcpy(to, from, FR_CACHE_LINE);
}

#endif
