/* Options that are numbers. Text after the number, or a number that does not fit, is an error. */
#include "companions/ucs/config.h"

#include "companions/ucs/config_text.h"
#include "companions/ucs/utilities.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#define ULUNITS_INF ULONG_MAX
#define ULUNITS_AUTO (ULONG_MAX - 1)

/* UCX lets a negative number wrap around, so people write this for "no limit". */
#define MINUS_ONE "-1"

static bool is_blank(const char *text)
{
    return fr_text_trim(fr_text_of(text)).length == 0;
}

static bool read_unsigned(const char *text, unsigned long largest, unsigned long *value)
{
    if (fr_value_is_any(text, MINUS_ONE)) {
        *value = largest;
        return true;
    }
    const char *digits = fr_text_trim(fr_text_of(text)).at;
    char *rest;
    errno = 0;
    unsigned long number = strtoul(digits, &rest, 10);
    if (!isdigit((unsigned char)digits[0]) || errno || number > largest || !is_blank(rest))
        return false;
    *value = number;
    return true;
}

/* As on UCX, this type alone may be written in hexadecimal or octal. */
int ucs_config_sscanf_int(const char *text, void *value, const void *arg)
{
    char *rest;
    long number = strtol(text, &rest, 0);
    if (rest == text || number < INT_MIN || number > INT_MAX || !is_blank(rest))
        return false;
    *(int *)value = (int)number;
    return true;
}

int ucs_config_sprintf_int(char *text, size_t size, const void *value, const void *arg)
{
    return fr_value_print(text, size, "%d", *(const int *)value);
}

int ucs_config_sscanf_uint(const char *text, void *value, const void *arg)
{
    unsigned long number = UINT_MAX;
    if (!fr_value_is_any(text, "inf") && !read_unsigned(text, UINT_MAX, &number))
        return false;
    *(unsigned *)value = (unsigned)number;
    return true;
}

int ucs_config_sprintf_uint(char *text, size_t size, const void *value, const void *arg)
{
    unsigned number = *(const unsigned *)value;
    if (number == UINT_MAX)
        return fr_value_print(text, size, "inf");
    return fr_value_print(text, size, "%u", number);
}

int ucs_config_sscanf_ulong(const char *text, void *value, const void *arg)
{
    return read_unsigned(text, ULONG_MAX, value);
}

int ucs_config_sprintf_ulong(char *text, size_t size, const void *value, const void *arg)
{
    return fr_value_print(text, size, "%lu", *(const unsigned long *)value);
}

int ucs_config_sscanf_ulunits(const char *text, void *value, const void *arg)
{
    if (!fr_value_is_any(text, "inf auto"))
        return read_unsigned(text, ULONG_MAX, value);
    *(unsigned long *)value = fr_value_is_any(text, "inf") ? ULUNITS_INF : ULUNITS_AUTO;
    return true;
}

int ucs_config_sprintf_ulunits(char *text, size_t size, const void *value, const void *arg)
{
    unsigned long number = *(const unsigned long *)value;
    if (number == ULUNITS_INF || number == ULUNITS_AUTO)
        return fr_value_print(text, size, number == ULUNITS_INF ? "inf" : "auto");
    return fr_value_print(text, size, "%lu", number);
}

int ucs_config_sscanf_memunits(const char *text, void *value, const void *arg)
{
    return ucs_str_to_memunits(fr_value_is_any(text, MINUS_ONE) ? "inf" : text, value) == UCS_OK;
}

int ucs_config_sprintf_memunits(char *text, size_t size, const void *value, const void *arg)
{
    ucs_memunits_to_str(*(const size_t *)value, text, size);
    return true;
}

ucs_status_t ucs_config_clone_int(const void *value, void *copy, const void *arg)
{
    *(int *)copy = *(const int *)value;
    return UCS_OK;
}

ucs_status_t ucs_config_clone_uint(const void *value, void *copy, const void *arg)
{
    *(unsigned *)copy = *(const unsigned *)value;
    return UCS_OK;
}

ucs_status_t ucs_config_clone_ulong(const void *value, void *copy, const void *arg)
{
    *(unsigned long *)copy = *(const unsigned long *)value;
    return UCS_OK;
}
