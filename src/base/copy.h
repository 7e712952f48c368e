/* memcpy for hot paths, where the bytes are usually too few to be worth a call. */
#ifndef FR_BASE_COPY_H
#define FR_BASE_COPY_H

#include <string.h>

#include "base/compiler.h"

/* Copies between `width` and twice `width` bytes, as two moves that may overlap. */
FR_INLINE void fr_copy_ends(char *to, const char *from, size_t length, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + length - width, from + length - width, width);
}

/* The most that is copied without a call. A path with no calls needs to save no registers. */
#define FR_BRIEF ((size_t)32)

FR_INLINE void fr_copy_brief(void *to, const void *from, size_t length)
{
    if (length > 16)
        fr_copy_ends(to, from, length, 16);
    else if (fr_likely(length >= 8))
        fr_copy_ends(to, from, length, 8);
    else if (length >= 4)
        fr_copy_ends(to, from, length, 4);
    else if (length >= 2)
        fr_copy_ends(to, from, length, 2);
    else if (length == 1)
        fr_copy_ends(to, from, 1, 1);
}

/* Unlike memcpy, accepts null pointers when there is nothing to copy. */
FR_INLINE void fr_copy(void *to, const void *from, size_t length)
{
    if (length <= FR_BRIEF)
        fr_copy_brief(to, from, length);
    else if (length <= 2 * FR_BRIEF)
        fr_copy_ends(to, from, length, FR_BRIEF);
    else
        memcpy(to, from, length);
}

/* For lines that another core holds, which Zen's `rep movsb` fetches at half the speed. */
void fr_copy_by_vectors(void *to, const void *from, size_t length);

#endif
