#include <stdio.h>
#include <string.h>

#include "report.h"

/* Control characters, and those that reorder or hide the text around them. */
static bool is_active(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0xad || code == 0x61c ||
           (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2060 && code <= 0x206f) || code == 0xfeff;
}

/* The length of the printable character at the start of the text, or zero. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *text < 0x80 ? 1 : *text < 0xc0 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    uint32_t code = length == 1 ? *text : *text & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool sound = *text < 0xf8 && code >= smallest[length] && code <= 0x10ffff &&
                 (code < 0xd800 || code > 0xdfff);
    return sound && !is_active(code) ? length : 0;
}

const char *inert(const char *text)
{
    char *safe = keep(4 * strlen(text) + 1), *end = safe;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = printable_length(at);
        if (length)
            end = mempcpy(end, at, length);
        else
            end += snprintf(end, 5, "\\x%02x", *at);
        at += length ? length : 1;
    }
    return safe;
}
