/* Putting frames into a link's ring or its shuttle, and deciding how wide the ring is. */
#include <sys/mman.h>

#include "base/bypass.h"
#include "base/copy.h"
#include "transport/shm/ring_link.h"

enum {
    MOST_VOTES = 7,
    WIDE_RINGS = 6, /* per worker, which bounds its memory when it talks to many */
};

/* The fence waits for the record's line, so the next record's is fetched in the same wait. */
void fr_ring_link_announce(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    fr_prefetch_to_write(fr_ring_space(&link->writer));
    fr_ring_link_wake(link, FR_WAKE_ON_DATA);
}

bool fr_ring_link_ask_width(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    bool refused = link->writer.width == FR_RING_NARROW && link->set->wide_rings == WIDE_RINGS;
    link->set->width_wanted |= refused;
    return !refused;
}

static void widen_if_busy(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    bool reader_behind = writer->position + FR_RING_SIZE - fr_ring_free_to(writer) > FR_KIB;
    if ((length > FR_KIB || reader_behind) && fr_ring_link_ask_width(&link->link)) {
        link->set->wide_rings++;
        writer->width = FR_RING_SIZE;
    }
}

/* The pages beyond the narrow part are given back, and read as zeros. */
void fr_ring_link_narrow(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    if (writer->width != FR_RING_SIZE || fr_ring_free_to(writer) != writer->position + FR_RING_SIZE)
        return;
    madvise(writer->base + FR_RING_NARROW, FR_RING_SIZE - FR_RING_NARROW, MADV_REMOVE);
    writer->width = FR_RING_NARROW;
    writer->clear_to = 0;
    link->set->wide_rings--;
}

/*
 * Loading what the peer has just stored shows whether it shares our core. Only timing can tell,
 * since a hypervisor hides that, and changes it at will.
 */
static void judge_distance(fr_ring_link *link)
{
    uint64_t position;
    bool far = fr_bypass_timed_load(link->writer.reader_position, &position);
    if (position == link->timed_position)
        return;
    link->timed_position = position;
    link->near_votes += far ? -(link->near_votes > 0) : link->near_votes < MOST_VOTES;
    if (link->near_votes == (link->bypassing ? MOST_VOTES : 0))
        link->mine->bypassing = link->bypassing = !link->bypassing;
}

static FR_NOINLINE bool make_room(fr_ring_link *link, size_t length)
{
    if (link->link.connecting || link->hung_up)
        return false;
    if (link->may_bypass && length >= FR_EVICT_FROM &&
        link->set->home->settings->shm_bypass == FR_AUTO)
        judge_distance(link);
    if (link->writer.width == FR_RING_NARROW && fr_ring_at_edge(&link->writer, length))
        widen_if_busy(link, length);
    return fr_ring_make_room(&link->writer, length);
}

FR_INLINE bool reserve(fr_ring_link *link, size_t length)
{
    return fr_likely(fr_ring_has_room(&link->writer, length)) || make_room(link, length);
}

/* The reader keeps taking the first line back, so that is written last, and in one go. */
FR_INLINE void fill_record(char *space, const fr_frame *frame, bool bypassing)
{
    const char *body = frame->body;
    size_t head_length = frame->head_length;
    size_t early =
        head_length < FR_FIRST_LINE ? fr_min(frame->body_length, FR_FIRST_LINE - head_length) : 0;
    size_t late = frame->body_length - early;
    if (late) {
        fr_prefetch_to_write(space);
        if (bypassing)
            fr_bypass_copy(space + head_length + early, body + early, late);
        else
            fr_copy(space + head_length + early, body + early, late);
    }
    fr_copy(space, frame->head, head_length);
    fr_copy(space + head_length, body, early);
}

/* Writes a frame as one record, or returns false for lack of room. */
FR_INLINE bool write_whole(fr_ring_link *link, const fr_frame *frame)
{
    size_t length = frame->head_length + frame->body_length;
    bool by_shuttle = link->shuttle.held;
    if (fr_unlikely(!reserve(link, by_shuttle ? 0 : length)))
        return false;
    bool bypassing = !by_shuttle && link->bypassing && length >= FR_BYPASS_FROM;
    fill_record(by_shuttle ? link->shuttle.record->data : fr_ring_space(&link->writer), frame,
                bypassing);
    if (by_shuttle) {
        fr_shuttle_publish(&link->shuttle, &link->writer, length);
        return true;
    }
    fr_ring_publish(&link->writer, FR_RECORD_WHOLE, length, fr_record_span(length));
    if (length > FR_FIRST_LINE && !bypassing) /* the next record is likely to be as long */
        fr_prefetch_to_write(fr_ring_space(&link->writer) + FR_CACHE_LINE);
    return true;
}

bool fr_ring_link_send(fr_link *base, const void *head, size_t head_length, const void *body,
                       size_t body_length)
{
    fr_ring_link *link = (fr_ring_link *)base;
    if (fr_unlikely(head_length + body_length > FR_RECORD_MAX ||
                    !write_whole(link, &(fr_frame){head, head_length, body, body_length})))
        return false;
    if (link->peer_sleeps)
        fr_ring_link_announce(base);
    return true;
}

/* What is left of a frame from `offset` on, cut to `length`. */
static fr_frame piece_of(const fr_frame *frame, size_t offset, size_t length)
{
    size_t head_offset = fr_min(offset, frame->head_length);
    size_t from_head = fr_min(length, frame->head_length - head_offset);
    const char *body =
        length > from_head ? (const char *)frame->body + (offset - head_offset) : NULL;
    return (fr_frame){(const char *)frame->head + head_offset, from_head, body, length - from_head};
}

/* Each piece is published as it is written, so the reader copies out while we copy in. */
static bool write_pieces(fr_ring_link *link, const fr_frame *frame)
{
    uint64_t total = frame->head_length + frame->body_length;
    size_t *written = &link->link.written;
    do {
        size_t prefix = *written ? 0 : sizeof total;
        size_t length = prefix + fr_min(total - *written, FR_RECORD_MAX - prefix);
        if (!reserve(link, length)) {
            link->room_wanted = length;
            return false;
        }
        char *space = fr_ring_space(&link->writer);
        fr_frame piece = piece_of(frame, *written, length - prefix);
        fill_record(space + prefix, &piece, link->bypassing);
        memcpy(space, &total, prefix);
        fr_ring_publish(&link->writer, prefix ? FR_RECORD_FIRST : FR_RECORD_MORE, length,
                        fr_record_span(length));
        *written += length - prefix;
    } while (*written < total);
    *written = 0;
    return true;
}

static bool write_frame(fr_ring_link *link, const fr_frame *frame)
{
    size_t length = frame->head_length + frame->body_length;
    if (length > FR_RECORD_MAX)
        return write_pieces(link, frame);
    link->room_wanted = length;
    return write_whole(link, frame);
}

unsigned fr_ring_link_write(fr_link *base, const fr_frame *frames, unsigned count, bool may_gather)
{
    (void)may_gather;
    fr_ring_link *link = (fr_ring_link *)base;
    uint64_t start = link->writer.position;
    unsigned done = 0;
    while (done < count && write_frame(link, &frames[done]))
        done++;
    base->blocked = done < count;
    if (link->peer_sleeps && link->writer.position != start)
        fr_ring_link_wake(link, FR_WAKE_ON_DATA);
    return done;
}
