/* Scanning of text that people typed. Nothing here depends on the locale or on letter case. */
#ifndef FR_BASE_SETTINGS_TEXT_H
#define FR_BASE_SETTINGS_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* A borrowed run of characters, with no terminator. */
typedef struct {
    const char *at;
    size_t length;
} fr_text;

/* The arguments for a "%.*s". */
#define FR_TEXT_ARGS(text) (int)(text).length, (text).at

fr_text fr_text_of(const char *string);

/* Drops surrounding white space. */
fr_text fr_text_trim(fr_text text);

/* Drops surrounding white space, then a pair of quotes and the white space inside them. */
fr_text fr_text_unquote(fr_text text);

/* Text pasted from a document has them. False for an absolute path, which may hold anything. */
bool fr_text_has_curly_quotes(fr_text text);
#define FR_CURLY_QUOTES "it has curly quotes; use straight ones or none"

bool fr_text_is(fr_text text, const char *word);

/* Removes `prefix` from the front of `text`, if it is there. */
bool fr_text_skip(fr_text *text, const char *prefix);

/* Splits at the first `separator`, and trims both halves. Without one, all is `before`. */
bool fr_text_split(fr_text text, char separator, fr_text *before, fr_text *after);

/* Takes the next item from a list separated by commas, semicolons or white space. */
bool fr_text_next_item(fr_text *list, fr_text *item);

/* Removes a run of digits from the front of `text`, and gives its value. */
bool fr_text_take_digits(fr_text *text, double *value);

/* In `pattern`, * is any run and ? any character. */
bool fr_text_matches(fr_text pattern, fr_text text);

/* Whether any pattern in a list matches. */
bool fr_text_matches_any(const char *patterns, fr_text text);

/* How many insertions, deletions, changes and swaps of neighbours turn one into the other. */
unsigned fr_text_distance(fr_text a, fr_text b);

#endif
