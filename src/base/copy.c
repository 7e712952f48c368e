#include "base/copy.h"

/* Up to this length, glibc's memcpy uses the widest vectors that the processor has. */
#define VECTORS_UP_TO (2 * FR_KIB)

FR_NOINLINE void fr_copy_by_vectors(void *to, const void *from, size_t length)
{
    /* memmove, since the compiler would turn a memcpy of bounded length into `rep movs` itself. */
    for (size_t done = 0; done < length; done += VECTORS_UP_TO)
        memmove((char *)to + done, (const char *)from + done, fr_min(length - done, VECTORS_UP_TO));
}
