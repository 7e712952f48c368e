#include "base/copy.h"

#include <stdbool.h>

#define VECTORS_UP_TO (2 * FR_KIB) /* beyond this, glibc's memmove may use `rep movsb` */
#define MOVSB_FROM (9 * FR_KIB)
#define ALIAS_PERIOD (4 * FR_KIB)
#define ALIAS_REACH 32

/*
 * `rep movsb` is slow to start, and on AMD's Zen it runs at a twentieth of its speed if the target
 * lies just past the source, modulo a page, as when a malloc'd buffer is filled from a page-aligned
 * one. Those copies, and short ones, are cut into pieces that memmove does with vector
 * instructions.
 */
FR_NOINLINE void fr_copy_long(void *to, const void *from, size_t length)
{
    size_t distance = (uintptr_t)to - (uintptr_t)from, lead = distance % ALIAS_PERIOD;
    bool suits_movsb = length >= MOVSB_FROM && (!lead || lead >= ALIAS_REACH);
    if (length <= VECTORS_UP_TO || suits_movsb || distance < length) {
        memmove(to, from, length);
        return;
    }
    /* memmove, since the compiler would turn a memcpy of bounded length into `rep movs` itself. */
    for (size_t done = 0; done < length; done += VECTORS_UP_TO)
        memmove((char *)to + done, (const char *)from + done, fr_min(length - done, VECTORS_UP_TO));
}
