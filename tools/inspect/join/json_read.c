#include "document.h"
#include "inspect/json/members.h"
#include "inspect/json/read.h"
#include "streams.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MEBIBYTE = 1 << 20,
    SIZE_LIMIT = 256 * MEBIBYTE,
};

typedef struct {
    report *all;
    const char *name;
    char *text;
    size_t length;
    size_t reports;
    bool may_be_mixed; /* it has several reports, and no labels */
} input;

static bool complain(const input *file, const char *why)
{
    report_add_note(file->all, report_format(file->all, "Cannot read %s: %s.", file->name, why));
    return false;
}

static bool complain_at(const input *file, size_t line, const char *why)
{
    report_add_note(file->all, report_format(file->all, "%s:%zu: %s.", file->name, line, why));
    return false;
}

/* Only the pages that are filled take memory. */
static bool load(input *file, FILE *source)
{
    if (!(file->text = malloc(SIZE_LIMIT + 1)))
        return complain(file, strerror(errno));
    file->length = fread(file->text, 1, SIZE_LIMIT + 1, source);
    if (ferror(source))
        return complain(file, strerror(errno));
    if (file->length > SIZE_LIMIT)
        return complain(file,
                        report_format(file->all, "it has more than %d MiB", SIZE_LIMIT / MEBIBYTE));
    file->text[file->length] = '\0';
    if (strlen(file->text) < file->length)
        return complain(file, "it is not text in UTF-8");
    return true;
}

static const char *skip_mark(const char *text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    return strncmp(text, byte_order_mark, 3) == 0 ? text + 3 : text;
}

static bool complain_of_syntax(const input *file, size_t line, const json_error_t *error)
{
    const char *why = report_text(file->all, error->text, sizeof error->text);
    if (json_error_code(error) == json_error_premature_end_of_input)
        why = "the report is cut short";
    if (file->may_be_mixed)
        why = report_format(file->all,
                            "%s. If a launcher has mixed several hosts' reports, have it label "
                            "them, as 'srun --label' does",
                            why);
    return complain_at(file, line, why);
}

/* `jq --slurp` puts several reports in an array. */
static const char *read_value(input *file, const json_t *value)
{
    size_t count = json_array_size(value);
    const char *fault = count ? NULL : document_read(file->all, value);
    for (size_t i = 0; !fault && i < count; i++)
        fault = document_read(file->all, json_array_get(value, i));
    file->reports++;
    return fault;
}

static bool read_stream(input *file, const stream *from)
{
    for (const char *at = from->text;;) {
        at = skip_mark(at + strspn(at, " \t\r"));
        at += strspn(at, " \t\r");
        if (!*at)
            return true;
        size_t start = (size_t)(at - from->text);
        json_error_t error;
        json_t *value = json_loads(at, JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
        size_t length = (size_t)error.position;
        if (!value)
            return complain_of_syntax(file, streams_line(from, start + length - (length > 0)),
                                      &error);
        const char *fault = read_value(file, value);
        json_decref(value);
        if (fault)
            return complain_at(file, streams_line(from, start), fault);
        at += length;
    }
}

static bool has_several_reports(const char *text)
{
    static const char format[] = "\"" REPORT_FORMAT "\"";
    const char *first = strstr(text, format);
    return first && strstr(first + 1, format);
}

/* One host's trouble does not hide the reports of the others. */
static bool read_text(input *file)
{
    report memory = {0};
    stream_set set = streams_split(&memory, skip_mark(file->text));
    file->may_be_mixed = !set.is_labelled && has_several_reports(file->text);
    bool is_whole =
        !set.is_too_long ||
        complain(file, report_format(file->all, "it has more than %d lines", STREAMS_PIECE_LIMIT));
    for (size_t i = 0; i < set.count; i++)
        is_whole &= read_stream(file, &set.streams[i]);
    report_free(&memory);
    return is_whole && (file->reports || complain(file, "it is empty"));
}

bool json_read(report *all, const char *path, char **argv)
{
    (void)argv;
    bool is_standard = strcmp(path, "-") == 0;
    input file = {.all = all,
                  .name = is_standard ? "(standard input)" : report_text(all, path, SIZE_MAX)};
    FILE *source = is_standard ? stdin : fopen(path, "re");
    if (!source)
        return complain(&file, strerror(errno));
    bool is_whole = load(&file, source) && read_text(&file);
    if (!is_standard)
        fclose(source);
    free(file.text);
    return is_whole;
}
