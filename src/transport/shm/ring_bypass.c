#include "transport/shm/ring_bypass.h"

#include "base/copy.h"
#include "transport/shm/bypass.h"

static size_t prefix_of(fr_record_kind kind)
{
    return kind == FR_RECORD_FIRST ? sizeof(uint64_t) : 0;
}

static size_t padded_length(fr_record_kind kind, const fr_frame *frame)
{
    return FR_RECORD_PADDING + prefix_of(kind) + frame->head_length + frame->body_length;
}

/*
 * Writes all of a record but its stamp's line, and moves past it. Returns the word for that line.
 * Only whole lines can be written so, which is why the frame's first is put together here.
 */
static uint64_t lay_record(fr_ring_writer *writer, fr_record_kind kind, const fr_frame *frame,
                           uint64_t total)
{
    size_t prefix = prefix_of(kind), in_first_line = FR_FIRST_LINE - prefix;
    fr_frame early = fr_frame_piece(frame, 0, in_first_line);
    fr_frame late = fr_frame_piece(frame, in_first_line,
                                   frame->head_length + frame->body_length - in_first_line);
    uint64_t line[FR_CACHE_LINE / sizeof(uint64_t)] = {0, total};
    char *staged = (char *)&line[1] + prefix;
    fr_copy(staged, early.head, early.head_length);
    fr_copy(staged + early.head_length, early.body, early.body_length);

    char *first = (char *)fr_ring_at(writer->base, writer->position) + FR_RECORD_PADDING;
    char *rest = first + FR_CACHE_LINE;
    fr_bypass_line(first, (char *)line);
    fr_copy(rest, late.head, late.head_length);
    fr_bypass_copy(rest + late.head_length, late.body, late.body_length);

    size_t length = padded_length(kind, frame);
    uint64_t word = fr_record_word(writer->position, kind | FR_RECORD_PADDED, length);
    writer->position += fr_record_span(length);
    return word;
}

static void write_stamp_line(const fr_ring_writer *writer, uint64_t position, uint64_t word)
{
    fr_bypass_word((char *)fr_ring_at(writer->base, position), word);
}

FR_NOINLINE bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame,
                                      uint64_t total)
{
    if (!fr_ring_link_reserve(link, padded_length(kind, &frame)))
        return false;
    uint64_t start = link->writer.position;
    uint64_t word = lay_record(&link->writer, kind, &frame, total);
    write_stamp_line(&link->writer, link->writer.position, 0); /* see fr_ring_clear_lookalike() */
    fr_bypass_fence();
    write_stamp_line(&link->writer, start, word);
    return true;
}
