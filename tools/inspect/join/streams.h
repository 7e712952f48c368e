/* A file's text, sorted by the process that wrote it where a launcher has labelled the lines. */
#ifndef FERRULE_TOOLS_INSPECT_JOIN_STREAMS_H
#define FERRULE_TOOLS_INSPECT_JOIN_STREAMS_H

#include "inspect/report.h"

#define STREAMS_PIECE_LIMIT 8000000

/* Some of a line, without its label or its end. */
typedef struct {
    const char *text;
    size_t length, line;
    unsigned long writer;
} stream_piece;

typedef struct {
    char *text; /* the pieces, one after another */
    size_t length;
    const stream_piece *pieces;
    size_t piece_count;
} stream;

typedef struct {
    stream *streams;
    size_t count;
    bool is_labelled;
    bool is_too_long; /* and so has no streams */
} stream_set;

/* The result lasts as long as `memory` and `text`. */
stream_set streams_split(report *memory, const char *text);

/* The line of the file that this byte of the stream came from. */
size_t streams_line(const stream *from, size_t offset);

#endif
