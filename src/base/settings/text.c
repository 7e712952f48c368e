#include "base/settings/text.h"

#include "base/compiler.h"

#include <fnmatch.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

enum {
    PATTERN_SIZE = 512
};

/* Not tolower(), which goes by the locale: in Turkish, "I" is not the capital of "i". */
static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

static bool same_letter(char a, char b)
{
    return lower(a) == lower(b);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static fr_text drop(fr_text text, size_t count)
{
    return (fr_text){text.at + count, text.length - count};
}

static bool skip_suffix(fr_text *text, const char *suffix)
{
    size_t length = strlen(suffix);
    if (length > text->length || memcmp(text->at + text->length - length, suffix, length) != 0)
        return false;
    text->length -= length;
    return true;
}

fr_text fr_text_of(const char *string)
{
    return (fr_text){string, strlen(string)};
}

fr_text fr_text_trim(fr_text text)
{
    while (text.length > 0) {
        if (is_space(text.at[0]))
            text = drop(text, 1);
        else if (is_space(text.at[text.length - 1]))
            text.length--;
        else if (!fr_text_skip(&text, NO_BREAK_SPACE) && !skip_suffix(&text, NO_BREAK_SPACE))
            break;
    }
    return text;
}

fr_text fr_text_unquote(fr_text text)
{
    text = fr_text_trim(text);
    fr_text inside = text;
    const char *quote = text.length > 0 && text.at[0] == '"' ? "\"" : "'";
    return fr_text_skip(&inside, quote) && skip_suffix(&inside, quote) ? fr_text_trim(inside)
                                                                       : text;
}

bool fr_text_has_curly_quotes(fr_text text)
{
    return !fr_text_skip(&text, "/") && fr_text_matches_any("*\u201c* *\u201d* *\u2018*", text);
}

bool fr_text_is(fr_text text, const char *word)
{
    return fr_text_skip(&text, word) && text.length == 0;
}

bool fr_text_skip(fr_text *text, const char *prefix)
{
    size_t i = 0;
    for (; prefix[i]; i++) {
        if (i == text->length || !same_letter(text->at[i], prefix[i]))
            return false;
    }
    *text = drop(*text, i);
    return true;
}

bool fr_text_split(fr_text text, char separator, fr_text *before, fr_text *after)
{
    const char *found = memchr(text.at, separator, text.length);
    size_t length = found ? (size_t)(found - text.at) : text.length;
    *before = fr_text_trim((fr_text){text.at, length});
    *after = fr_text_trim(drop(text, found ? length + 1 : length));
    return found != NULL;
}

bool fr_text_next_item(fr_text *list, fr_text *item)
{
    while (list->length > 0) {
        size_t end = 0;
        while (end < list->length && list->at[end] != ',' && list->at[end] != ';' &&
               !is_space(list->at[end]))
            end++;
        *item = fr_text_unquote((fr_text){list->at, end});
        *list = drop(*list, end < list->length ? end + 1 : end);
        if (item->length > 0)
            return true;
    }
    return false;
}

bool fr_text_take_digits(fr_text *text, double *value)
{
    size_t count = 0;
    for (*value = 0; count < text->length && text->at[count] >= '0' && text->at[count] <= '9';)
        *value = *value * 10 + (text->at[count++] - '0');
    *text = drop(*text, count);
    return count > 0;
}

/* Writes as much of the text as fits, in lower case, with a backslash before any of `escaped`. */
static const char *to_lower_string(fr_text text, const char *escaped, char out[PATTERN_SIZE])
{
    size_t used = 0;
    for (size_t i = 0; i < text.length && used + 2 < PATTERN_SIZE; i++) {
        if (strchr(escaped, text.at[i]))
            out[used++] = '\\';
        out[used++] = lower(text.at[i]);
    }
    out[used] = '\0';
    return out;
}

/* Brackets stand for themselves, because the names of products have them. */
bool fr_text_matches(fr_text pattern, fr_text text)
{
    char glob[PATTERN_SIZE], name[PATTERN_SIZE];
    return fnmatch(to_lower_string(pattern, "[\\", glob), to_lower_string(text, "", name), 0) == 0;
}

bool fr_text_matches_any(const char *patterns, fr_text text)
{
    for (fr_text list = fr_text_of(patterns), pattern; fr_text_next_item(&list, &pattern);) {
        if (fr_text_matches(pattern, text))
            return true;
    }
    return false;
}

unsigned fr_text_distance(fr_text a, fr_text b)
{
    enum {
        LONGEST = 64
    };
    if (a.length > LONGEST || b.length > LONGEST)
        return LONGEST;

    /* Row i holds the distances from a's first i characters; a swap looks back two rows. */
    size_t rows[3][LONGEST + 1] = {{0}};
    for (unsigned j = 0; j <= b.length; j++)
        rows[0][j] = j;
    for (unsigned i = 1; i <= a.length; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (unsigned j = 1; j <= b.length; j++) {
            size_t change = above[j - 1] + !same_letter(a.at[i - 1], b.at[j - 1]);
            row[j] = fr_min(change, fr_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.at[i - 1], b.at[j - 2]) &&
                same_letter(a.at[i - 2], b.at[j - 1]))
                row[j] = fr_min(row[j], two_above[j - 2] + 1);
        }
    }
    return (unsigned)rows[a.length % 3][b.length];
}
