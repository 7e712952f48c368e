#include "base/copy.h"

#define VECTORS_UP_TO (2 * FR_KIB) /* beyond this, glibc's memmove may use `rep movsb` */
#define ALIAS_PERIOD (4 * FR_KIB)
#define ALIAS_REACH 32

/*
 * On AMD's Zen, `rep movsb` runs at a twentieth of its speed if the target lies just past the
 * source, modulo a page; as when malloc's memory is filled from the start of a page. Such a copy
 * is cut into pieces that go by vectors, which costs other processors little.
 */
FR_NOINLINE void fr_copy_long(void *to, const void *from, size_t length)
{
    size_t distance = (uintptr_t)to - (uintptr_t)from, lead = distance % ALIAS_PERIOD;
    if (fr_likely(!lead || lead >= ALIAS_REACH) || distance < length) {
        memmove(to, from, length);
        return;
    }
    /* memmove, since the compiler would turn a memcpy of bounded length into `rep movs` itself. */
    for (size_t done = 0; done < length; done += VECTORS_UP_TO)
        memmove((char *)to + done, (const char *)from + done, fr_min(length - done, VECTORS_UP_TO));
}
