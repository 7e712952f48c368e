/* Reading and writing that several types of value share. */
#ifndef FR_COMPANIONS_UCS_CONFIG_TEXT_H
#define FR_COMPANIONS_UCS_CONFIG_TEXT_H

#include "base/settings/text.h"

/* These cut the text to fit in `size` bytes. The first returns a writer's value for success. */
int fr_value_print(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void fr_value_append(char *text, size_t size, const char *more);

/* Whether `text`, without surrounding white space, is one of `words`, which spaces separate. */
bool fr_value_is_any(const char *text, const char *words);

/* Takes the next item that is not blank from `list`, and trims it. */
bool fr_value_next_item(fr_text *list, char separator, fr_text *item);

#endif
