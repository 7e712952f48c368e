#include "perf/check/print.h"

#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    WIDTH = 100,
    LONGEST_LINE = 1024,
    OUTPUT_INDENT = 13,
};

/* How much of `text` to print in `room` columns: up to a space, unless none is near the end. */
static int fold_at(const char *text, int room)
{
    int length = (int)strlen(text);
    if (length <= room)
        return length;
    const char *space = memrchr(text + room / 2, ' ', (size_t)room - (size_t)room / 2 + 1);
    return space ? (int)(space - text) : room;
}

void check_print(int indent, const char *format, ...)
{
    char line[LONGEST_LINE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    size_t length = strlen(line);
    while (length > 0 && line[length - 1] == ' ')
        line[--length] = '\0';
    for (char *at = line; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }

    const char *rest = line;
    for (int margin = 0; *rest; margin = indent) {
        int taken = fold_at(rest, WIDTH - margin);
        printf("%*s%.*s\n", margin, "", taken, rest);
        rest += taken;
        rest += strspn(rest, " ");
    }
}

/* The report already says which end is speaking, so neither a host nor a command need be named. */
static const char *skip_speaker(const char *line, const char *end)
{
    static const char command[] = "ferrule perf: ";
    if (text_starts_with(line, command))
        return line + strlen(command);
    const char *space = memchr(line, ' ', (size_t)(end - line));
    return *line == '[' && space && space[-1] == ']' ? space + 1 : line;
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

void check_print_output(const char *label, const char *output, unsigned most)
{
    unsigned left = 0;
    for (const char *line = output; *line; line = next_line(line))
        left++;
    for (const char *line = output; *line; line = next_line(line), left--) {
        const char *end = strchrnul(line, '\n'), *start = skip_speaker(line, end);
        if (left <= most)
            check_print(OUTPUT_INDENT, "%s%.*s", label, (int)(end - start), start);
    }
}
