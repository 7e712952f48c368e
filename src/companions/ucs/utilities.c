#include "companions/ucs/utilities.h"

#include "base/hash.h"
#include "base/system.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Each is 1024 times the one before. */
static const char *const units[] = {"", "K", "M", "G", "T", "P", "E"};
enum {
    UNIT_BITS = 10,
    LONGEST_SIZE = sizeof "18446744073709551615"
};

char *ucs_strncpy_safe(char *destination, const char *source, size_t size)
{
    if (size > 0) {
        size_t length = strnlen(source, size - 1);
        memmove(destination, source, length);
        destination[length] = '\0';
    }
    return destination;
}

char *ucs_string_split(char *text, const char *separators, int count, ...)
{
    va_list words;
    va_start(words, count);
    for (int i = 0; i < count; i++)
        *va_arg(words, char **) = strsep(&text, separators);
    va_end(words);
    return text;
}

char *ucs_memunits_to_str(size_t bytes, char *text, size_t size)
{
    if (bytes == UCS_MEMUNITS_INF)
        return ucs_strncpy_safe(text, "inf", size);
    if (bytes == UCS_MEMUNITS_AUTO)
        return ucs_strncpy_safe(text, "auto", size);

    size_t unit = bytes ? (size_t)__builtin_ctzl(bytes) / UNIT_BITS : 0;
    snprintf(text, size, "%zu%s", bytes >> (unit * UNIT_BITS), units[unit]);
    return text;
}

const char *ucs_memunits_range_str(size_t first, size_t last, char *text, size_t size)
{
    if (first == last)
        return ucs_memunits_to_str(first, text, size);

    char from[LONGEST_SIZE], to[LONGEST_SIZE];
    snprintf(text, size, "%s..%s", ucs_memunits_to_str(first, from, sizeof from),
             ucs_memunits_to_str(last, to, sizeof to));
    return text;
}

/* How far a suffix such as "k" or "MB" shifts a number, or -1 if it is no unit. */
static int suffix_shift(const char *suffix)
{
    for (size_t unit = 0; unit < ucs_static_array_size(units); unit++) {
        size_t length = strlen(units[unit]);
        if (strncasecmp(suffix, units[unit], length) != 0)
            continue;
        if (suffix[length] == '\0' || strcasecmp(suffix + length, "b") == 0)
            return (int)unit * UNIT_BITS;
    }
    return -1;
}

ucs_status_t ucs_str_to_memunits(const char *text, size_t *bytes)
{
    text += strspn(text, " \t");
    if (strcasecmp(text, "inf") == 0) {
        *bytes = UCS_MEMUNITS_INF;
        return UCS_OK;
    }
    if (strcasecmp(text, "auto") == 0) {
        *bytes = UCS_MEMUNITS_AUTO;
        return UCS_OK;
    }
    if (!isdigit((unsigned char)text[0]))
        return UCS_ERR_INVALID_PARAM;

    char *suffix;
    errno = 0;
    size_t number = strtoul(text, &suffix, 10);
    int shift = suffix_shift(suffix);
    if (errno || shift < 0 || number > SIZE_MAX >> shift)
        return UCS_ERR_INVALID_PARAM;
    *bytes = number << shift;
    return UCS_OK;
}

void ucs_spinlock_destroy(pthread_spinlock_t *lock)
{
    pthread_spin_destroy(lock);
}

void ucs_recursive_spinlock_destroy(pthread_spinlock_t *lock)
{
    pthread_spin_destroy(lock);
}

uint64_t ucs_get_system_id(void)
{
    char identity[HOST_NAME_MAX + 1] = "";
    if (!fr_read_text("/proc/sys/kernel/random/boot_id", identity, sizeof identity))
        gethostname(identity, sizeof identity - 1);
    return fr_checksum(identity, strlen(identity));
}
