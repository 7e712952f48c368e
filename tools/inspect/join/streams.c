/*
 * Launchers pass on their processes' output in pieces, in any order and cut anywhere. With labels
 * it can be put together again:
 *
 *   srun --label           "3: " starts each line, and a line that was cut gains a line feed
 *   MPICH's -prepend-rank  "[3] " starts each line and each piece, even in another's line
 *   Open MPI's --tag-output  the same with "[1,3]<stdout>:"; release 5 adds a space
 *
 * No line feed matters to JSON, so all are dropped.
 */
#include "streams.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t length; /* zero if there is none */
    unsigned long writer;
} label;

/* Finds the label that `text` starts with. */
typedef label label_reader(const char *text);

/* If `text` is a number and then `ending`, returns what follows. */
static const char *after_number(const char *text, const char *ending)
{
    size_t digits = 0;
    while (digits < 10 && text[digits] >= '0' && text[digits] <= '9')
        digits++;
    size_t length = strlen(ending);
    return digits && strncmp(text + digits, ending, length) == 0 ? text + digits + length : NULL;
}

static label make_label(const char *start, const char *number, const char *end)
{
    return end ? (label){(size_t)(end - start), strtoul(number, NULL, 10)} : (label){0};
}

static label slurm_label(const char *text)
{
    const char *number = text + strspn(text, " ");
    return make_label(text, number, after_number(number, ": "));
}

static label mpich_label(const char *text)
{
    return make_label(text, text + 1, *text == '[' ? after_number(text + 1, "] ") : NULL);
}

static label open_mpi_label(const char *text)
{
    const char *rank = *text == '[' ? after_number(text + 1, ",") : NULL;
    if (!rank)
        return (label){0};
    return make_label(text, rank, after_number(rank, "]<stdout>:"));
}

static label open_mpi_5_label(const char *text)
{
    label found = open_mpi_label(text);
    return found.length && text[found.length++] == ' ' ? found : (label){0};
}

static label_reader *choose_reader(const char *text)
{
    static label_reader *const readers[] = {slurm_label, mpich_label, open_mpi_5_label,
                                            open_mpi_label};
    text += strspn(text, "\r\n");
    for (size_t i = 0; i < sizeof readers / sizeof *readers; i++) {
        if (readers[i](text).length)
            return readers[i];
    }
    return NULL;
}

/* Where the piece that starts at `text` ends, in a line that goes on to `end`. */
static const char *piece_end(label_reader *read_label, const char *text, const char *end)
{
    if (!read_label || read_label == slurm_label)
        return end;
    for (; (text = memchr(text, '[', (size_t)(end - text))); text++) {
        if (read_label(text).length)
            return text;
    }
    return end;
}

static int compare_pieces(const void *left, const void *right)
{
    const stream_piece *a = left, *b = right;
    return a->writer != b->writer ? ORDER(a->writer, b->writer) : ORDER(a->text, b->text);
}

static stream join_pieces(report *memory, const stream_piece *pieces, size_t count)
{
    stream joined = {.pieces = pieces, .piece_count = count};
    for (size_t i = 0; i < count; i++)
        joined.length += pieces[i].length;
    char *end = joined.text = report_allocate(memory, joined.length + 1, 1);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, pieces[i].text, pieces[i].length);
    return joined;
}

static stream_set gather(report *memory, stream_piece *pieces, size_t count)
{
    stream_set set = {0};
    if (count)
        qsort(pieces, count, sizeof *pieces, compare_pieces);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && pieces[end].writer == pieces[first].writer)
            end++;
        set.streams = report_grow(memory, set.streams, set.count, sizeof *set.streams);
        set.streams[set.count++] = join_pieces(memory, pieces + first, end - first);
    }
    return set;
}

stream_set streams_split(report *memory, const char *text)
{
    label_reader *read_label = choose_reader(text);
    stream_piece *pieces = NULL;
    size_t count = 0, line = 1;
    unsigned long writer = 0;
    for (const char *file_end = text + strlen(text), *next; text < file_end;
         text = next + 1, line++) {
        next = strchrnul(text, '\n');
        const char *end = next;
        while (end > text && end[-1] == '\r')
            end--;
        for (const char *stop; text < end; text = stop) {
            label found = read_label ? read_label(text) : (label){0};
            writer = found.length ? found.writer : writer;
            text += found.length;
            stop = piece_end(read_label, text, end);
            if (count == STREAMS_PIECE_LIMIT)
                return (stream_set){.is_too_long = true};
            pieces = report_grow(memory, pieces, count, sizeof *pieces);
            pieces[count++] = (stream_piece){text, (size_t)(stop - text), line, writer};
        }
    }
    stream_set set = gather(memory, pieces, count);
    set.is_labelled = read_label != NULL;
    return set;
}

size_t streams_line(const stream *from, size_t offset)
{
    size_t i = 0;
    for (; i + 1 < from->piece_count && offset >= from->pieces[i].length; i++)
        offset -= from->pieces[i].length;
    return from->pieces[i].line;
}
