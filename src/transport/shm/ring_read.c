/* Checking the records that a peer has written, and delivering their frames. */
#include <string.h>

#include "transport/framing.h"
#include "transport/shm/ring_pace.h"

enum {
    READ_BATCH = 64,
    READ_AHEAD = 8, /* lines */
    PIECE_LEAD = 2 * FR_KIB,
    LONG_BATCH_BYTES = 8 * FR_KIB,
};

typedef struct {
    unsigned records;
    bool caught_up; /* with the writer */
} batch;

static void end_link(fr_ring_link *link, ucs_status_t status, const char *cause)
{
    fr_ring_link_hang_up(link);
    fr_list_detach(&link->node);
    link->link.events->ended(link->link.owner, status, cause);
}

static void end_as_malformed(fr_ring_link *link)
{
    end_link(link, UCS_ERR_IO_ERROR, "its shared memory holds a malformed record");
}

/* Fetches the lines after the first while the frame is being matched. */
FR_INLINE void prefetch_rest(const fr_record *record, size_t length)
{
    size_t span = fr_min(fr_record_span(length), FR_KIB);
    for (size_t at = FR_CACHE_LINE; at < span; at += FR_CACHE_LINE)
        __builtin_prefetch((const char *)record + at);
}

/*
 * A piece that was written past the cache comes from memory, and the processor takes a while to
 * start fetching ahead. Asking for more than this would only hold up the copy.
 */
static void prefetch_piece(const fr_ring_reader *reader, size_t span)
{
    const char *record = (const char *)fr_ring_at(reader->base, reader->position);
    for (size_t at = FR_CACHE_LINE; at <= fr_min(span, PIECE_LEAD); at += FR_CACHE_LINE)
        __builtin_prefetch(record + at, 0, 2 /* into the second-level cache, which queues more */);
}

/* Handles any record but a plain, well-formed whole frame. Returns false to stop reading. */
static FR_NOINLINE bool read_other(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    const char *data = fr_ring_at(reader->base, reader->position)->data;
    size_t length = fr_record_length(word), span = fr_record_span(length);
    unsigned kind = fr_record_kind_of(word);
    bool inside = reader->position % FR_RING_SIZE + span < FR_RING_SIZE;
    if ((kind & FR_RECORD_PADDED) && length > FR_RECORD_PADDING) {
        kind &= ~FR_RECORD_PADDED;
        data += FR_RECORD_PADDING;
        length -= FR_RECORD_PADDING;
        if ((kind != FR_RECORD_WHOLE || length > FR_RECORD_MAX) && inside)
            prefetch_piece(reader, span);
    }

    uint64_t total = 0;
    if (kind == FR_RECORD_FIRST && inside && length >= sizeof total + FR_FIRST_PIECE)
        memcpy(&total, data, sizeof total);

    size_t offset = reader->position % FR_RING_SIZE, target = length * FR_CACHE_LINE;
    if (kind == FR_RECORD_SKIP && (!target || (target > offset && target < FR_RING_SIZE))) {
        reader->position += (target ? target : FR_RING_SIZE) - offset;
        return true;
    }
    if (kind == FR_RECORD_WHOLE && inside && !link->link.frame_left) {
        if (!link->deliver(link->link.owner, data, length, length))
            return false;
    } else if (total && total > length - sizeof total && !link->link.frame_left) {
        if (!fr_framing_begin(&link->link, data + sizeof total, length - sizeof total, total))
            return false;
    } else if (kind == FR_RECORD_MORE && inside && length && length <= link->link.frame_left) {
        fr_framing_continue(&link->link, data, length);
    } else {
        end_as_malformed(link);
        return false;
    }
    reader->position += span;
    fr_ring_release(reader); /* the writer of a long frame may be waiting for this room */
    return true;
}

static FR_NOINLINE bool read_record(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    size_t length = fr_record_length(word);
    size_t span = fr_record_span(length);
    if (fr_unlikely(fr_record_kind_of(word) != FR_RECORD_WHOLE || link->link.frame_left ||
                    reader->position % FR_RING_SIZE + span >= FR_RING_SIZE))
        return read_other(link, word);

    const fr_record *record = fr_ring_at(reader->base, reader->position);
    if (fr_unlikely(!link->deliver(link->link.owner, record->data, length, length)))
        return false;
    reader->position += span;
    if (span > FR_KIB)
        fr_ring_release(reader);
    return true;
}

/* A whole frame within one line cannot reach outside the ring, so needs no other check. */
FR_INLINE bool read_next(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    size_t length = fr_record_length_if_whole(word);
    if (fr_unlikely(length > FR_FIRST_LINE || link->link.frame_left))
        return read_record(link, word);
    const char *data = fr_ring_at(reader->base, reader->position)->data;
    if (fr_unlikely(!link->deliver(link->link.owner, data, length, length)))
        return false;
    reader->position += FR_CACHE_LINE;
    return true;
}

/*
 * The processor fetches ahead within a long record by itself, and only if that is being read. The
 * batch is short, so that an unexpected message is still in the first-level cache when the
 * application receives it.
 */
static FR_NOINLINE batch read_long_records(fr_ring_link *link, uint64_t word)
{
    unsigned count = 1;
    for (size_t bytes = 0;
         bytes < LONG_BATCH_BYTES || (link->link.frame_left && count < READ_BATCH);) {
        bytes += fr_record_length(word);
        if (!read_record(link, word))
            return (batch){count, false};
        count++;
        if (!fr_ring_peek(&link->reader, &word))
            return (batch){count, true};
    }
    return (batch){count, false};
}

static batch read_batch(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    unsigned count = read_next(link, word);
    if (!count || !fr_ring_peek(reader, &word))
        return (batch){count, count != 0};
    if (fr_record_length(word) >= (size_t)READ_AHEAD * FR_CACHE_LINE)
        return read_long_records(link, word);
    for (size_t ahead = 1; ahead < READ_AHEAD; ahead++)
        fr_ring_prefetch(reader, ahead);
    do
        fr_ring_prefetch(reader, READ_AHEAD);
    while (read_next(link, word) && ++count < READ_BATCH && fr_ring_peek(reader, &word));
    return (batch){count, count < READ_BATCH};
}

FR_INLINE void give_back_room(fr_ring_link *link)
{
    fr_ring_release(&link->reader);
    if (fr_unlikely(link->peer_sleeps))
        fr_ring_link_wake(link, FR_WAKE_ON_ROOM);
}

static FR_NOINLINE unsigned read_flow(fr_ring_link *link, uint64_t word)
{
    batch taken = read_batch(link, word);
    give_back_room(link);
    fr_ring_pace_flow(link, taken.records, taken.caught_up);
    return taken.records;
}

/*
 * The first record after an empty pass is probably awaited, and about to be answered. So it is
 * delivered alone, since polling for a second can miss the cache; and the answer's line is fetched.
 */
FR_NOINLINE unsigned fr_ring_link_read(fr_ring_link *link, uint64_t word, unsigned pass)
{
    bool flowing = pass - link->read_pass <= 1;
    link->read_pass = pass;
    if (flowing)
        return read_flow(link, word);
    if (fr_unlikely(fr_record_length(word) > FR_FIRST_LINE)) {
        prefetch_rest(fr_ring_at(link->reader.base, link->reader.position), fr_record_length(word));
        fr_ring_pace_flow(link, 1, true); /* in a flow, long ones can still come singly */
    }
    bool taken = read_next(link, word);
    fr_prefetch_to_write(fr_ring_space(&link->writer));
    give_back_room(link);
    return taken;
}

FR_NOINLINE unsigned fr_ring_link_read_shuttle(fr_ring_link *link, uint64_t word)
{
    size_t length = fr_record_length_if_whole(word);
    if (fr_unlikely(length > FR_RECORD_MAX || link->link.frame_left)) {
        end_as_malformed(link);
        return 0;
    }
    prefetch_rest(link->shuttle.record, length);
    if (fr_unlikely(!link->deliver(link->link.owner, link->shuttle.record->data, length, length)))
        return 0;
    fr_shuttle_take(&link->shuttle, &link->reader);
    fr_ring_pace_turn(link);
    give_back_room(link);
    return 1;
}

FR_NOINLINE unsigned fr_ring_set_read_out(fr_ring_set *set)
{
    unsigned count = 0;
    fr_list_each_safe (at, &set->ending) {
        fr_ring_link *link = fr_container_of(at, fr_ring_link, node);
        uint64_t word;
        if (fr_ring_peek(&link->reader, &word)) {
            count += read_flow(link, word);
        } else if (fr_shuttle_peek(&link->shuttle, &link->reader, &word)) {
            count += fr_ring_link_read_shuttle(link, word);
        } else {
            end_link(link, link->end_status, link->end_cause);
            count++;
        }
    }
    return count;
}
