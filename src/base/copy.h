/* memcpy for the application's data: inline if it is short, and avoiding slow alignments. */
#ifndef FR_BASE_COPY_H
#define FR_BASE_COPY_H

#include <string.h>

#include "base/compiler.h"

/* The most that is copied without a call. A path with no calls needs to save no registers. */
#define FR_SHORT ((size_t)32)

/* Copies the first and last `width` bytes. Both are loaded first, so the buffers may overlap. */
FR_INLINE void fr_copy_ends(char *to, const char *from, size_t length, size_t width)
{
    fr_assert(width <= length && length <= 2 * width);
    char first[FR_SHORT], last[FR_SHORT];
    memcpy(first, from, width);
    memcpy(last, from + length - width, width);
    memcpy(to, first, width);
    memcpy(to + length - width, last, width);
}

FR_INLINE void fr_copy_short(void *to, const void *from, size_t length)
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

/* Like memmove. */
void fr_copy_long(void *to, const void *from, size_t length);

/* Like memmove, but accepts null pointers when there is nothing to copy. */
FR_INLINE void fr_copy(void *to, const void *from, size_t length)
{
    if (length <= FR_SHORT)
        fr_copy_short(to, from, length);
    else if (length <= 2 * FR_SHORT)
        fr_copy_ends(to, from, length, FR_SHORT);
    else
        fr_copy_long(to, from, length);
}

#endif
