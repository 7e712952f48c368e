/*
 * Beyond 2 KiB, glibc's memcpy uses `rep movsb`. On Zen that is a little slower than vectors within
 * a cache, half as fast on lines that another core holds, and a twentieth as fast if the target
 * lies just past the source, modulo a page. Only from memory is it the best.
 */
#include "base/copy.h"

#include "base/processor.h"

#define VECTORS_UP_TO (2 * FR_KIB)
#define MOVSB_UP_TO FR_MIB /* no Zen has a larger second-level cache, where glibc stops */
#define ALIAS_PERIOD (4 * FR_KIB)
#define ALIAS_REACH 32

FR_NOINLINE void fr_copy_by_vectors(void *to, const void *from, size_t length)
{
    /* memmove, since the compiler would turn a memcpy of bounded length into `rep movs` itself. */
    size_t most = fr_processor_is_zen() ? VECTORS_UP_TO : length;
    for (size_t done = 0; done < length; done += most)
        memmove((char *)to + done, (const char *)from + done, fr_min(length - done, most));
}

FR_NOINLINE void fr_copy_long(void *to, const void *from, size_t length)
{
    size_t distance = (uintptr_t)to - (uintptr_t)from, lead = distance % ALIAS_PERIOD;
    if (fr_unlikely(lead && lead < ALIAS_REACH) && length <= MOVSB_UP_TO && distance >= length)
        fr_copy_by_vectors(to, from, length);
    else
        memmove(to, from, length);
}
