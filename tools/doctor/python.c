#include "python.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

static const char *line_end(const char *at, const char *end)
{
    const char *found = memchr(at, '\n', (size_t)(end - at));
    return found ? found : end;
}

static const char *next_line(const char *at, const char *end)
{
    at = line_end(at, end);
    return at < end ? at + 1 : end;
}

static bool begins(const char *at, const char *end, const char *start)
{
    return (size_t)(end - at) >= strlen(start) && memcmp(at, start, strlen(start)) == 0;
}

/* Visits the letters, digits and `others` at the start of the text, and returns where they end. */
static const char *visit_word(const char *at, const char *end, const char *others,
                              name_visitor *visit, void *arg)
{
    char word[NAME_MAX + 1];
    size_t length = 0;
    for (; at < end && *at && (isalnum((unsigned char)*at) || strchr(others, *at)); at++) {
        if (length < NAME_MAX)
            word[length++] = *at;
    }
    word[length] = '\0';
    if (length)
        visit(word, arg);
    return at;
}

/* It is CSV: a path with a comma or a quotation mark is quoted, and the mark is doubled. */
void python_read_record(const char *text, size_t size, name_visitor *visit, void *arg)
{
    for (const char *line = text, *end = text + size; line < end; line = next_line(line, end)) {
        char path[PATH_MAX];
        size_t length = 0;
        bool quoted = false;
        const char *at = line, *stop = line_end(line, end);
        for (; at < stop && (quoted || *at != ',') && length + 1 < sizeof path; at++) {
            if (*at != '"')
                path[length++] = *at;
            else if (quoted && begins(at, stop, "\"\""))
                path[length++] = *at++;
            else
                quoted = !quoted;
        }
        path[length] = '\0';
        if (length && begins(at, stop, ","))
            visit(path, arg);
    }
}

/* The fields end at the first empty line, where the description starts. */
void python_read_requirements(const char *text, size_t size, name_visitor *visit, void *arg)
{
    static const char field[] = "Requires-Dist: ", extra[] = "extra ==";
    for (const char *line = text, *end = text + size; line < end && *line != '\n' && *line != '\r';
         line = next_line(line, end)) {
        const char *stop = line_end(line, end);
        if (begins(line, stop, field) && !memmem(line, (size_t)(stop - line), extra, strlen(extra)))
            visit_word(line + strlen(field), stop, "._-", visit, arg);
    }
}

/* Returns where the statement ends. Brackets and backslashes carry it over several lines. */
static const char *read_statement(const char *at, const char *end, name_visitor *visit, void *arg)
{
    bool bracketed = false;
    while (at < end && (bracketed || *at != '\n')) {
        if (*at == '#') {
            at = line_end(at, end);
        } else if (*at == '\\') {
            at = next_line(at, end);
        } else if (isalpha((unsigned char)*at) || *at == '_') {
            at = visit_word(at, end, "_", visit, arg);
        } else {
            bracketed = *at == '(' || (bracketed && *at != ')');
            at++;
        }
    }
    return at;
}

void python_read_imports(const char *text, size_t size, bool unconditional, name_visitor *visit,
                         void *arg)
{
    for (const char *at = text, *end = text + size; at < end; at = next_line(at, end)) {
        while (!unconditional && at < end && (*at == ' ' || *at == '\t'))
            at++;
        if (begins(at, end, "import ") || begins(at, end, "from "))
            at = read_statement(at, end, visit, arg);
    }
}
