#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "report.h"

/* Control characters, and those that reorder or hide the text around them. */
static bool is_active(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0xad || code == 0x61c ||
           (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2060 && code <= 0x206f) || code == 0xfeff;
}

/* The length of the printable character at the start of the text, or zero. */
static size_t printable_length(const char *text)
{
    wchar_t code;
    size_t left = strnlen(text, 4), length = mbrtowc(&code, text, left, &(mbstate_t){0});
    return length > left || code > 0x10ffff || is_active((uint32_t)code) ? 0 : length;
}

const char *inert(const char *text)
{
    char *safe = keep(4 * strlen(text) + 1), *end = safe;
    static locale_t utf8; /* only here, since elsewhere a name is just bytes */
    utf8 = utf8 ? utf8 : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(utf8);
    for (const char *at = text; *at;) {
        size_t length = printable_length(at);
        if (length)
            end = mempcpy(end, at, length);
        else
            end += snprintf(end, 5, "\\x%02x", (unsigned char)*at);
        at += length ? length : 1;
    }
    uselocale(before);
    return safe;
}
