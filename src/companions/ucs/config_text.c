#include "companions/ucs/config_text.h"

#include "companions/ucs/config.h"
#include "companions/ucs/utilities.h"

#include <stdarg.h>
#include <string.h>

int fr_value_print(char *text, size_t size, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int length = vsnprintf(text, size, format, values);
    va_end(values);
    return length >= 0;
}

void fr_value_append(char *text, size_t size, const char *more)
{
    size_t used = strnlen(text, size);
    ucs_strncpy_safe(text + used, more, size - used);
}

bool fr_value_is_any(const char *text, const char *words)
{
    return fr_text_matches_any(words, fr_text_trim(fr_text_of(text)));
}

bool fr_value_next_item(fr_text *list, char separator, fr_text *item)
{
    while (list->length > 0) {
        fr_text_split(*list, separator, item, list);
        if (item->length > 0)
            return true;
    }
    return false;
}

void ucs_config_help_generic(char *text, size_t size, const void *arg)
{
    ucs_strncpy_safe(text, arg, size);
}

void ucs_config_release_nop(void *value, const void *arg)
{
}

void ucs_config_doc_nop(void *buffer, const void *arg)
{
}
