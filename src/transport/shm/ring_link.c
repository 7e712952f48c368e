#include "transport/shm/ring_link.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/copy.h"

#define REVIEW_PERIOD (20 * FR_MILLISECOND)

enum {
    ALWAYS_HOT = 8, /* this few links cost less to poll than to sweep */
    WIDE_RINGS = 6, /* per worker, which bounds its memory when it talks to many */
    READ_BATCH = 64,
    READ_AHEAD = 8, /* lines */
};

static fr_ring_link *link_at(fr_list *node)
{
    return fr_container_of(node, fr_ring_link, node);
}

/*
 * The sleeper sets its flag and then looks at the ring; we changed the ring and now look at the
 * flag. With this fence and the one in fr_ring_set_arm(), at least one of us sees the other.
 */
static FR_NOINLINE void wake_if_sleeping(fr_ring_link *link, unsigned reason)
{
    atomic_uint *sleeping = &link->theirs->sleeping;
    atomic_thread_fence(memory_order_seq_cst);
    if ((atomic_load_explicit(sleeping, memory_order_relaxed) & reason) &&
        atomic_exchange(sleeping, 0))
        link->wake_peer(link);
}

/* Writing */

/* The fence waits for the record's line, so the next record's is fetched in the same wait. */
void fr_ring_link_announce(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    fr_prefetch_to_write(fr_ring_space(&link->writer));
    wake_if_sleeping(link, FR_WAKE_ON_DATA);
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

/* The ring must be empty: the pages beyond the narrow part are given back, and read as zeros. */
static void narrow(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    madvise(writer->base + FR_RING_NARROW, FR_RING_SIZE - FR_RING_NARROW, MADV_REMOVE);
    writer->width = FR_RING_NARROW;
    writer->clear_to = 0;
    link->set->wide_rings--;
}

static FR_NOINLINE bool make_room(fr_ring_link *link, size_t length)
{
    if (link->link.connecting || link->hung_up)
        return false;
    if (link->writer.width == FR_RING_NARROW && fr_ring_at_edge(&link->writer, length))
        widen_if_busy(link, length);
    return fr_ring_make_room(&link->writer, length);
}

FR_INLINE bool reserve(fr_ring_link *link, size_t length)
{
    return fr_likely(fr_ring_has_room(&link->writer, length)) || make_room(link, length);
}

bool fr_ring_link_send(fr_link *base, const void *head, size_t head_length, const void *body,
                       size_t body_length)
{
    fr_ring_link *link = (fr_ring_link *)base;
    size_t length = head_length + body_length;
    if (fr_unlikely(length > FR_RECORD_MAX || !reserve(link, length)))
        return false;

    /* The reader keeps taking the first line back, so that is written last, and in one go. */
    char *space = fr_ring_space(&link->writer);
    size_t early =
        head_length < FR_FIRST_LINE ? fr_min(body_length, FR_FIRST_LINE - head_length) : 0;
    if (early < body_length) {
        fr_prefetch_to_write(space);
        fr_copy(space + head_length + early, (const char *)body + early, body_length - early);
    }
    fr_copy(space, head, head_length);
    fr_copy(space + head_length, body, early);
    fr_ring_publish(&link->writer, FR_RECORD_WHOLE, length, fr_record_span(length));
    if (length > FR_FIRST_LINE) /* the next record is likely to be as long */
        fr_prefetch_to_write(fr_ring_space(&link->writer) + FR_CACHE_LINE);
    if (link->peer_sleeps)
        fr_ring_link_announce(base);
    return true;
}

static void copy_piece(char *to, const fr_frame *frame, size_t offset, size_t length)
{
    size_t from_head =
        offset < frame->head_length ? fr_min(length, frame->head_length - offset) : 0;
    if (from_head)
        fr_copy(to, (const char *)frame->head + offset, from_head);
    if (length > from_head) {
        const char *body = (const char *)frame->body + (offset + from_head - frame->head_length);
        memcpy(to + from_head, body, length - from_head);
    }
}

/* Each piece is published as it is written, so the reader copies out while we copy in. */
static bool write_frame(fr_ring_link *link, const fr_frame *frame)
{
    uint64_t total = frame->head_length + frame->body_length;
    size_t *written = &link->link.written;
    do {
        fr_record_kind kind = *written                ? FR_RECORD_MORE
                              : total > FR_RECORD_MAX ? FR_RECORD_FIRST
                                                      : FR_RECORD_WHOLE;
        size_t prefix = kind == FR_RECORD_FIRST ? sizeof total : 0;
        size_t piece = fr_min(total - *written, FR_RECORD_MAX - prefix);
        if (!reserve(link, prefix + piece)) {
            link->room_wanted = prefix + piece;
            return false;
        }
        char *space = fr_ring_space(&link->writer);
        if (prefix)
            memcpy(space, &total, sizeof total);
        copy_piece(space + prefix, frame, *written, piece);
        fr_ring_publish(&link->writer, kind, prefix + piece, fr_record_span(prefix + piece));
        *written += piece;
    } while (*written < total);
    *written = 0;
    return true;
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
        wake_if_sleeping(link, FR_WAKE_ON_DATA);
    return done;
}

/* Reading */

static void end_link(fr_ring_link *link, ucs_status_t status, const char *cause)
{
    fr_list_detach(&link->node);
    link->hung_up = true;
    link->writer.clear_to = 0;
    link->set->home->events.ended(link->link.owner, status, cause);
}

/* Handles any record but a well-formed whole frame. Returns false to stop reading. */
static FR_NOINLINE bool read_other(fr_ring_link *link, uint64_t word)
{
    const fr_link_events *events = &link->set->home->events;
    fr_ring_reader *reader = &link->reader;
    const char *data = fr_ring_at(reader->base, reader->position)->data;
    size_t length = fr_record_length(word);
    unsigned kind = fr_record_kind_of(word);
    bool inside = reader->position % FR_RING_SIZE + fr_record_span(length) < FR_RING_SIZE;

    uint64_t total = 0;
    if (kind == FR_RECORD_FIRST && inside && length >= sizeof total + FR_FIRST_PIECE)
        memcpy(&total, data, sizeof total);

    if (kind == FR_RECORD_SKIP) {
        reader->position = fr_ring_next_lap(reader->position);
        return true;
    }
    if (total && total > length - sizeof total && !link->frame_left) {
        if (!link->deliver(link->link.owner, data + sizeof total, length - sizeof total, total))
            return false;
        link->frame_left = total - (length - sizeof total);
    } else if (kind == FR_RECORD_MORE && inside && length && length <= link->frame_left) {
        link->frame_left -= length;
        events->more(link->link.owner, data, length);
    } else {
        end_link(link, UCS_ERR_IO_ERROR, "its shared memory holds a malformed record");
        return false;
    }
    reader->position += fr_record_span(length);
    fr_ring_release(reader); /* the writer of a long frame may be waiting for this room */
    return true;
}

static FR_NOINLINE bool read_record(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    size_t length = fr_record_length(word);
    size_t span = fr_record_span(length);
    if (fr_unlikely(fr_record_kind_of(word) != FR_RECORD_WHOLE || link->frame_left ||
                    reader->position % FR_RING_SIZE + span >= FR_RING_SIZE))
        return read_other(link, word);

    const char *data = fr_ring_at(reader->base, reader->position)->data;
    if (fr_unlikely(!link->deliver(link->link.owner, data, length, length)))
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
    if (fr_unlikely(length > FR_FIRST_LINE || link->frame_left))
        return read_record(link, word);
    const char *data = fr_ring_at(reader->base, reader->position)->data;
    if (fr_unlikely(!link->deliver(link->link.owner, data, length, length)))
        return false;
    reader->position += FR_CACHE_LINE;
    return true;
}

static unsigned read_batch(fr_ring_link *link, uint64_t word)
{
    fr_ring_reader *reader = &link->reader;
    unsigned count = read_next(link, word);
    if (!count || !fr_ring_peek(reader, &word))
        return count;
    for (size_t ahead = 1; ahead < READ_AHEAD; ahead++)
        fr_ring_prefetch(reader, ahead);
    do
        fr_ring_prefetch(reader, READ_AHEAD);
    while (read_next(link, word) && ++count < READ_BATCH && fr_ring_peek(reader, &word));
    return count;
}

FR_INLINE void give_back_room(fr_ring_link *link)
{
    fr_ring_release(&link->reader);
    if (fr_unlikely(link->peer_sleeps))
        wake_if_sleeping(link, FR_WAKE_ON_ROOM);
}

static FR_NOINLINE unsigned read_flow(fr_ring_link *link, uint64_t word)
{
    unsigned count = read_batch(link, word);
    give_back_room(link);
    return count;
}

/*
 * A record that ends a silence is probably awaited, and about to be answered. So it goes up alone,
 * since looking for a second can miss the cache; and the line for the answer is asked for early.
 */
FR_NOINLINE unsigned fr_ring_link_read(fr_ring_link *link, uint64_t word, unsigned pass)
{
    bool flowing = pass - link->read_pass <= 1;
    link->read_pass = pass;
    if (flowing)
        return read_flow(link, word);
    bool taken = read_next(link, word);
    fr_prefetch_to_write(fr_ring_space(&link->writer));
    give_back_room(link);
    return taken;
}

FR_NOINLINE unsigned fr_ring_set_read_out(fr_ring_set *set)
{
    unsigned count = 0;
    fr_list_each_safe (at, &set->ending) {
        fr_ring_link *link = link_at(at);
        uint64_t word;
        if (fr_ring_peek(&link->reader, &word)) {
            count += read_flow(link, word);
        } else {
            end_link(link, UCS_ERR_CONNECTION_RESET, "it has closed the connection or exited");
            count++;
        }
    }
    return count;
}

/* Deciding what to poll */

static bool has_record(const fr_ring_link *link)
{
    uint64_t word;
    return fr_ring_peek(&link->reader, &word);
}

void fr_ring_link_heat(fr_ring_link *link)
{
    if (!link->hung_up)
        fr_list_move(&link->set->hot, &link->node);
}

void fr_ring_link_hang_up(fr_ring_link *link)
{
    if (link->hung_up)
        return;
    link->hung_up = true;
    link->writer.clear_to = 0;
    fr_list_move(&link->set->ending, &link->node);
}

void fr_ring_set_sweep(fr_ring_set *set)
{
    if (fr_list_empty(&set->cold))
        return;
    fr_ring_link *link = link_at(set->cold.next);
    fr_list_move(has_record(link) ? &set->hot : &set->cold, &link->node);
}

/* Returns whether the link has carried nothing since the last review. */
static bool review_link(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    bool wrote = writer->position != link->reviewed_write;
    bool read = link->reader.position != link->reviewed_read;
    link->reviewed_write = writer->position;
    link->reviewed_read = link->reader.position;

    if (!wrote && link->set->width_wanted && writer->width == FR_RING_SIZE &&
        fr_ring_free_to(writer) == writer->position + FR_RING_SIZE)
        narrow(link);
    return !wrote && !read;
}

void fr_ring_set_review(fr_ring_set *set, uint64_t now)
{
    bool due = now - set->last_review >= REVIEW_PERIOD;
    if (due) {
        unsigned kept = 0;
        fr_list_each_safe (at, &set->hot) {
            if (review_link(link_at(at)) && ++kept > ALWAYS_HOT)
                fr_list_move(&set->cold, at);
        }
    }
    fr_list_each_safe (at, &set->cold) {
        if (has_record(link_at(at)) || (due && !review_link(link_at(at))))
            fr_list_move(&set->hot, at);
    }
    if (due) {
        set->last_review = now;
        set->width_wanted = false;
    }
}

/* Sleeping */

static void ask_to_be_woken(fr_list *links)
{
    fr_list_each (at, links) {
        fr_ring_link *link = link_at(at);
        unsigned reasons = FR_WAKE_ON_DATA | (link->link.blocked ? FR_WAKE_ON_ROOM : 0);
        if (atomic_load_explicit(&link->mine->sleeping, memory_order_relaxed) != reasons)
            atomic_store_explicit(&link->mine->sleeping, reasons, memory_order_relaxed);
    }
}

static bool find_work(fr_ring_set *set, fr_list *links)
{
    fr_list_each (at, links) {
        fr_ring_link *link = link_at(at);
        bool waits_for_room = link->link.blocked && !link->link.connecting;
        if (has_record(link) ||
            (waits_for_room && fr_ring_could_fit(&link->writer, link->room_wanted))) {
            fr_list_move(&set->hot, at);
            return true;
        }
    }
    return false;
}

bool fr_ring_set_has_work(fr_ring_set *set)
{
    return find_work(set, &set->hot);
}

bool fr_ring_set_arm(fr_ring_set *set)
{
    ask_to_be_woken(&set->hot);
    ask_to_be_woken(&set->cold);
    atomic_thread_fence(memory_order_seq_cst); /* see wake_if_sleeping() */
    return fr_list_empty(&set->ending) && !find_work(set, &set->hot) && !find_work(set, &set->cold);
}

/* Life cycle */

void fr_ring_set_init(fr_ring_set *set, fr_home *home)
{
    *set = (fr_ring_set){.home = home};
    fr_list_init(&set->hot);
    fr_list_init(&set->ending);
    fr_list_init(&set->cold);
}

void fr_ring_link_init(fr_ring_link *link, fr_ring_set *set, fr_segment *segment, int side,
                       const fr_identity *peer)
{
    link->link.quick_limit = FR_RECORD_MAX;
    link->link.local = true;
    link->link.device = "memory";
    link->set = set;
    link->deliver = set->home->events.frame;
    link->segment = segment;
    link->mine = &segment->sides[side];
    link->theirs = &segment->sides[!side];
    link->peer_sleeps = peer->flags & FR_WORKER_SLEEPS;
    link->writer = (fr_ring_writer){.base = segment->rings[side],
                                    .width = FR_RING_NARROW,
                                    .reader_position = &link->theirs->read_position};
    link->reader =
        (fr_ring_reader){.base = segment->rings[!side], .published = &link->mine->read_position};
    fr_list_append(&set->hot, &link->node);
}

void fr_ring_link_fini(fr_ring_link *link)
{
    link->set->wide_rings -= link->writer.width == FR_RING_SIZE;
    fr_list_remove(&link->node);
}
