/*
 * Finding room in a full ring for a send that is just being started.
 *
 * A frame left in the channel's queue moves only at the next progress call, and the sender may
 * compute for long before it makes one. So the writer waits a moment for a reader that is making
 * progress. Failing that it overflows: for this lap, it goes on into the part of the ring that is
 * normally left untouched. Idle rings give those pages back when others need them.
 */
#include "base/clock.h"
#include "transport/shm/ring_link.h"

/* A reader that is making progress gives some room back within this. */
#define READER_PATIENCE (10 * FR_MICROSECOND)

#define OVERFLOW_PER_WORKER (2 * FR_MIB)
#define OVERFLOW_STEP (8 * FR_KIB) /* after which the writer checks the reader's position again */

/* A peer that is sending probably has a full ring too, and will not read until it is done. */
static bool peer_is_sending(const fr_ring_link *link)
{
    uint64_t word;
    return fr_ring_peek(&link->reader, &word);
}

static bool wait_for_reader(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    uint64_t read_to = fr_ring_read_to(writer);
    if (link->link.caps.loopback || read_to == link->stalled_at)
        return false;
    for (uint64_t deadline = fr_time_after(READER_PATIENCE);
         !fr_ring_could_fit(writer, link->room_wanted); fr_relax()) {
        if (fr_now() > deadline || peer_is_sending(link)) {
            link->stalled_at = fr_ring_read_to(writer);
            return false;
        }
    }
    return true;
}

static bool charge_overflow(fr_ring_link *link, size_t end)
{
    fr_ring_set *set = link->set;
    size_t more = end - fr_min(end, FR_RING_NARROW + link->overflow);
    if (set->overflow + more > OVERFLOW_PER_WORKER) {
        set->overflow_wanted = true;
        return false;
    }
    set->overflow += more;
    link->overflow += more;
    return true;
}

/*
 * All of this lap is free from the writer on, except what the reader has left of the last one. The
 * writer skips over that only on reaching it, or each burst would start higher than the last.
 */
static bool overflow(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    size_t offset = writer->position % FR_RING_SIZE, span = fr_record_span(link->room_wanted);
    uint64_t lap = writer->position - offset, free_to = fr_ring_free_to(writer);
    bool has_reached = writer->position + span >= free_to;
    size_t start = has_reached ? fr_max(offset, writer->last_lap) : offset;
    size_t end = start + span + OVERFLOW_STEP;
    if (end > FR_RING_SIZE || !charge_overflow(link, end))
        return false;
    if (start != offset)
        fr_ring_skip_to(writer, lap + start);
    writer->clear_to = has_reached ? lap + end : fr_min(lap + end, free_to);
    return true;
}

/* A vast ring does not overflow, since it holds hundreds of KiB anyway. */
FR_NOINLINE bool fr_ring_link_wait_or_overflow(fr_ring_link *link)
{
    if (link->link.connecting || link->hung_up)
        return false;
    fr_ring_link_announce_if_due(&link->link);
    return wait_for_reader(link) || (link->writer.width != FR_RING_VAST && overflow(link));
}

void fr_ring_link_reclaim(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    if (!link->overflow || fr_ring_read_to(writer) != writer->position)
        return;
    fr_segment_release(writer->base + writer->width, FR_RING_SIZE - writer->width);
    writer->clear_to = 0; /* it may lie beyond the width */
    link->set->overflow -= link->overflow;
    link->overflow = 0;
}
