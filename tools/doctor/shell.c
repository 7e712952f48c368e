#include "shell.h"

#include <stdio.h>
#include <string.h>

#include "report.h"

/* Without "=", which would make an assignment of a command's name. */
static const char harmless[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                               "0123456789_-+./:,@";

/* Bytes that cannot be shown need $'...'. Octal escapes have a fixed length, unlike hexadecimal. */
static const char *with_escapes(const char *text)
{
    char *escaped = keep(4 * strlen(text) + 1), *end = escaped;
    for (const char *at = text; *at; at++) {
        if (strchr(harmless, *at))
            *end++ = *at;
        else
            end += snprintf(end, 5, "\\%03o", (unsigned char)*at);
    }
    return phrase("$'%s'", escaped);
}

const char *shell_word(const char *text)
{
    if (*text && !text[strspn(text, harmless)])
        return text;
    if (strcmp(inert(text), text) != 0)
        return with_escapes(text);
    char *quoted = keep(4 * strlen(text) + 1), *end = quoted;
    for (const char *at = text; *at; at++)
        end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
    return phrase("'%s'", quoted);
}
