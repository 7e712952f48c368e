/*
 * A ring of records in shared memory, with one writer and one reader.
 *
 * Records start on cache lines. The first word of each carries a stamp made from its position,
 * and is stored last: so the reader polls the very line that brings the data, and neither side
 * needs an atomic read-modify-write or a fence. The writer loads the reader's position only
 * when it seems to be out of room.
 *
 * Positions only grow. The writer may skip to the start of the ring at any point. Most do so early,
 * and never touch most of the ring's pages.
 */
#ifndef FR_TRANSPORT_SHM_RING_H
#define FR_TRANSPORT_SHM_RING_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

#define FR_RING_SIZE (2 * FR_MIB)

/* How much of that a writer uses: see ring_width.c. */
#define FR_RING_NARROW (24 * FR_KIB)
#define FR_RING_WIDE (128 * FR_KIB)
#define FR_RING_VAST (1536 * FR_KIB)

/* How far the writer of a vast ring may be ahead of its reader, counting what it skips. */
#define FR_RING_VAST_LEAD FR_MIB

/* How much a writer takes from the reader's cache at a time: see fr_ring_claim_ahead(). */
#define FR_RING_CLAIM FR_KIB

/* The longest frame that goes as one record: 8 KiB and room for headers. */
#define FR_RECORD_MAX (8 * FR_KIB + 120)

/* What one record may carry of a longer frame, if the ring is not narrow. */
#define FR_LONG_PIECE (48 * FR_KIB)

/* The longest frame that such a ring keeps in one record, if asked to. */
#define FR_LONGEST_RECORD (60 * FR_KIB)

typedef enum {
    FR_RECORD_WHOLE, /* a frame */
    FR_RECORD_FIRST, /* the length of a frame, in eight bytes, and its first piece */
    FR_RECORD_MORE,  /* the next piece */
    FR_RECORD_SKIP,  /* the next record is at the line that the length names; zero is a new lap */
} fr_record_kind;

/*
 * Added to a kind: the data starts with a line's worth of padding, which the length includes. The
 * stamp's line then holds nothing else, so it does not matter in what order its parts arrive.
 */
#define FR_RECORD_PADDED 0x100U
#define FR_RECORD_PADDING ((size_t)FR_CACHE_LINE)

/* An empty ring must have room for a record on one side or the other of any position. */
static_assert(2 * (FR_RECORD_PADDING + FR_RECORD_MAX + 8 + FR_CACHE_LINE) <= FR_RING_NARROW,
              "could deadlock");
static_assert(2 * (FR_RECORD_PADDING + FR_LONGEST_RECORD + 8 + FR_CACHE_LINE) <= FR_RING_WIDE,
              "could deadlock");
static_assert(FR_RING_SIZE - FR_RING_VAST + FR_RING_WIDE <= FR_RING_VAST_LEAD, "could deadlock");

typedef struct {
    _Atomic uint64_t word; /* from the low end: stamp 32, length 16, kind 16 */
    char data[];
} fr_record;

/* How much of a record's data shares a line with its stamp. */
#define FR_FIRST_LINE (FR_CACHE_LINE - sizeof(fr_record))

typedef struct {
    char *base;
    uint64_t position;   /* the line here is always free, so a skip can always be written */
    uint64_t clear_to;   /* lines before this position are known to be free and within `width` */
    uint64_t claimed_to; /* see fr_ring_claim_ahead() */
    size_t width;        /* how much of the ring is in use */
    size_t last_lap;     /* how much of it the previous lap took, with its skip record */
    const _Atomic uint64_t *reader_position;
    uint64_t reader_seen_at; /* its value when last loaded */
} fr_ring_writer;

typedef struct {
    char *base;
    uint64_t position;
    _Atomic uint64_t *published;
} fr_ring_reader;

FR_INLINE fr_record *fr_ring_at(char *base, uint64_t position)
{
    return (fr_record *)(base + position % FR_RING_SIZE);
}

/* Odd, so that untouched memory never looks like a record. */
FR_INLINE uint32_t fr_ring_stamp(uint64_t position)
{
    return (uint32_t)(position / (FR_CACHE_LINE / 2)) | 1;
}

FR_INLINE size_t fr_record_span(size_t length)
{
    return fr_align_up(sizeof(fr_record) + length, FR_CACHE_LINE);
}

/* How many bytes come before the frame's own. */
FR_INLINE size_t fr_record_prefix(fr_record_kind kind)
{
    return kind == FR_RECORD_FIRST ? sizeof(uint64_t) : 0;
}

FR_INLINE uint64_t fr_ring_next_lap(uint64_t position)
{
    return (position | (FR_RING_SIZE - 1)) + 1;
}

FR_INLINE bool fr_ring_has_room(const fr_ring_writer *writer, size_t length)
{
    return writer->position + fr_record_span(length) < writer->clear_to;
}

/* Where the data of the next record goes. */
FR_INLINE char *fr_ring_space(const fr_ring_writer *writer)
{
    return fr_ring_at(writer->base, writer->position)->data;
}

FR_INLINE uint64_t fr_record_word(uint64_t position, unsigned kind, size_t length)
{
    fr_assert(length <= UINT16_MAX);
    return fr_ring_stamp(position) | length << 32 | (uint64_t)kind << 48;
}

FR_INLINE void fr_ring_stamp_record(fr_ring_writer *writer, fr_record_kind kind, size_t length)
{
    /* Release: pairs with the acquire in fr_ring_peek(). */
    atomic_store_explicit(&fr_ring_at(writer->base, writer->position)->word,
                          fr_record_word(writer->position, kind, length), memory_order_release);
}

/*
 * Data that an earlier lap left where the reader will poll next could happen to equal the stamp.
 * Testing is cheaper than always clearing, which would take the line from the reader once more.
 */
FR_INLINE void fr_ring_clear_false_stamp(const fr_ring_writer *writer, uint64_t position)
{
    _Atomic uint64_t *stale = &fr_ring_at(writer->base, position)->word;
    if (fr_unlikely((uint32_t)atomic_load_explicit(stale, memory_order_relaxed) ==
                    fr_ring_stamp(position)))
        atomic_store_explicit(stale, 0, memory_order_relaxed);
}

/*
 * After a short record: takes ownership of the next 16 lines at once. Otherwise each would be a
 * cache miss in turn, since few records fit in a processor's store buffer. It takes a store, as
 * AMD's processors ignore a prefetch of a line that they can already read. Further on, where
 * neither side has been in this lap, a prefetch is enough to shorten the next claim.
 */
FR_INLINE void fr_ring_claim_ahead(fr_ring_writer *writer)
{
    if (fr_likely(writer->position < writer->claimed_to))
        return;
    uint64_t end = fr_min(writer->position + FR_RING_CLAIM, writer->clear_to);
    char *base = writer->base;
    for (uint64_t at = writer->position; at < end; at += FR_CACHE_LINE)
        atomic_store_explicit(&fr_ring_at(base, at)->word, 0, memory_order_relaxed);
    writer->claimed_to = end;
    uint64_t ahead = end + FR_RING_CLAIM / 2;
    uint64_t last = fr_min(ahead + FR_RING_CLAIM, writer->clear_to);
    for (; ahead < last; ahead += FR_CACHE_LINE)
        fr_prefetch_to_write(fr_ring_at(base, ahead));
}

FR_INLINE void fr_ring_publish(fr_ring_writer *writer, fr_record_kind kind, size_t length,
                               size_t span)
{
    uint64_t next = writer->position + span;
    fr_assert(next < writer->clear_to);
    fr_ring_clear_false_stamp(writer, next);
    fr_ring_stamp_record(writer, kind, length);
    writer->position = next;
}

FR_INLINE uint64_t fr_ring_read_to(fr_ring_writer *writer)
{
    /* Acquire: pairs with the release in fr_ring_release(). */
    writer->reader_seen_at = atomic_load_explicit(writer->reader_position, memory_order_acquire);
    return writer->reader_seen_at;
}

/*
 * Everything before the returned position may be overwritten. A vast ring is never filled, or its
 * writer would reuse lines that a slow reader still has in its private cache.
 */
FR_INLINE uint64_t fr_ring_free_to(fr_ring_writer *writer)
{
    return fr_ring_read_to(writer) +
           (writer->width == FR_RING_VAST ? FR_RING_VAST_LEAD : FR_RING_SIZE);
}

/* Whether a record of this length would run past the part of the ring that is in use. */
FR_INLINE bool fr_ring_at_edge(const fr_ring_writer *writer, size_t length)
{
    return writer->position % FR_RING_SIZE + fr_record_span(length) >= writer->width;
}

/* Where a record of this length would start. */
FR_INLINE uint64_t fr_ring_start_for(const fr_ring_writer *writer, size_t length)
{
    return fr_ring_at_edge(writer, length) ? fr_ring_next_lap(writer->position) : writer->position;
}

static inline bool fr_ring_could_fit(fr_ring_writer *writer, size_t length)
{
    return fr_ring_start_for(writer, length) + fr_record_span(length) < fr_ring_free_to(writer);
}

/* Has the reader jump to a later line of this lap, or to the start of the next. */
FR_INLINE void fr_ring_skip_to(fr_ring_writer *writer, uint64_t position)
{
    fr_assert(position > writer->position && position <= fr_ring_next_lap(writer->position));
    fr_ring_clear_false_stamp(writer, position);
    fr_ring_stamp_record(writer, FR_RECORD_SKIP, position % FR_RING_SIZE / FR_CACHE_LINE);
    writer->position = position;
}

/* The slow half of fr_ring_has_room(): consults the reader, and skips if it must. */
static inline bool fr_ring_make_room(fr_ring_writer *writer, size_t length)
{
    uint64_t start = fr_ring_start_for(writer, length);
    uint64_t free_to = fr_ring_free_to(writer);
    if (start + fr_record_span(length) >= free_to)
        return false;
    if (start != writer->position) {
        writer->last_lap = writer->position % FR_RING_SIZE + FR_CACHE_LINE;
        fr_ring_skip_to(writer, start);
    }
    writer->clear_to = fr_min(free_to, start - start % FR_RING_SIZE + writer->width);
    return true;
}

/* Whether a record has arrived. `word` is the only copy of its first word that may be trusted. */
FR_INLINE bool fr_ring_peek(const fr_ring_reader *reader, uint64_t *word)
{
    *word = atomic_load_explicit(&fr_ring_at(reader->base, reader->position)->word,
                                 memory_order_acquire);
    return (uint32_t)*word == fr_ring_stamp(reader->position);
}

/* Only for a reader that is behind. One that keeps up would take lines from under the writer. */
FR_INLINE void fr_ring_prefetch(const fr_ring_reader *reader, size_t lines_ahead)
{
    __builtin_prefetch(fr_ring_at(reader->base, reader->position + lines_ahead * FR_CACHE_LINE));
}

FR_INLINE size_t fr_record_length(uint64_t word)
{
    return (uint16_t)(word >> 32);
}

/* For any other kind of record, more than a record can hold. */
FR_INLINE size_t fr_record_length_if_whole(uint64_t word)
{
    static_assert(FR_RECORD_WHOLE == 0, "the kind lies just above the length");
    return word >> 32;
}

FR_INLINE unsigned fr_record_kind_of(uint64_t word)
{
    return (unsigned)(word >> 48);
}

/* Gives the records read so far back to the writer. */
FR_INLINE void fr_ring_release(const fr_ring_reader *reader)
{
    atomic_store_explicit(reader->published, reader->position, memory_order_release);
}

#endif
