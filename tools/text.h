/* Strings on the heap. A command can do nothing useful without memory, so it exits instead. */
#ifndef FERRULE_TOOLS_TEXT_H
#define FERRULE_TOOLS_TEXT_H

#include <stdbool.h>
#include <stdio.h>

/* The caller frees the result. */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *text_format(const char *format, ...);

/* Adds `item` to the heap string `*list`, after `separator` unless the list is empty. */
void text_append(char **list, const char *separator, const char *item);

bool text_starts_with(const char *text, const char *start);

/* As a JSON string, with its quotes. */
void text_print_json(FILE *stream, const char *text);

#endif
