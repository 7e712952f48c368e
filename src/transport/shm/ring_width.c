/*
 * How much of its ring a link uses, and whether its records bypass the cache. Both are decided
 * when the writer runs out of room, and so at least once a lap.
 */
#include <sys/mman.h>

#include "transport/shm/ring_link.h"

/* These bound a worker's memory when it talks to many. */
enum {
    WIDE_RINGS = 6,
    VAST_RINGS = 2,     /* which count as wide too */
    LINKS_WITH_VAST = 8 /* a worker with more makes no more */
};

#define TIMED_FROM ((size_t)3 * FR_CACHE_LINE) /* a shorter record is no faster in a vast ring */
#define BYPASS_WITHIN_DIE_FROM (2 * FR_KIB)
#define TIMING_STRIDE (32 * FR_KIB) /* in positions, so that every lap has a timing */
#define TIMINGS_BEFORE_VAST 12      /* a run that noise seldom makes, since it touches many pages */

bool fr_ring_link_ask_width(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    bool refused = link->writer.width == FR_RING_NARROW && link->set->wide_rings == WIDE_RINGS;
    link->set->width_wanted |= refused;
    return !refused;
}

static void count_width(fr_ring_link *link, int change)
{
    link->set->wide_rings += link->writer.width >= FR_RING_WIDE ? change : 0;
    link->set->vast_rings += link->writer.width == FR_RING_VAST ? change : 0;
}

void fr_ring_link_set_width(fr_ring_link *link, size_t width)
{
    count_width(link, -1);
    link->writer.width = width;
    count_width(link, 1);
}

/* The pages beyond the narrow part are given back, and read as zeros. */
void fr_ring_link_narrow(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    if (writer->width == FR_RING_NARROW || link->link.blocked /* perhaps on a long piece */ ||
        fr_ring_read_to(writer) != writer->position)
        return;
    madvise(writer->base + FR_RING_NARROW, writer->width - FR_RING_NARROW, MADV_REMOVE);
    fr_ring_link_set_width(link, FR_RING_NARROW);
    writer->clear_to = 0; /* it may lie beyond the new edge */
    link->timings_within_die = 0;
}

static void widen_if_busy(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    bool reader_behind = writer->position - fr_ring_read_to(writer) > FR_KIB;
    if ((length > FR_KIB || reader_behind) && fr_ring_link_ask_width(&link->link))
        fr_ring_link_set_width(link, FR_RING_WIDE);
}

/* The reader's position shows how far away it is, if it has been stored since we last loaded it. */
static void time_reader(fr_ring_link *link)
{
    const fr_ring_writer *writer = &link->writer;
    if (writer->position - link->timed_at < TIMING_STRIDE) {
        link->reader_seen_at = atomic_load_explicit(writer->reader_position, memory_order_relaxed);
    } else if (fr_distance_measure(&link->distance, writer->reader_position,
                                   &link->reader_seen_at)) {
        link->timed_at = writer->position;
        bool within_die = fr_distance_kind_of(link->distance) == FR_SAME_DIE;
        link->timings_within_die = within_die ? link->timings_within_die + 1 : 0;
    }
}

/*
 * Within one die there is a better way than memory: a ring so vast that the reader's own cache has
 * passed each line on to the die's before it is written again.
 */
static void suit_distance(fr_ring_link *link)
{
    const fr_ring_set *set = link->set;
    fr_distance_kind kind = fr_distance_kind_of(link->distance);
    if (link->timings_within_die >= TIMINGS_BEFORE_VAST && link->writer.width == FR_RING_WIDE &&
        set->vast_rings < VAST_RINGS && set->link_count <= LINKS_WITH_VAST)
        fr_ring_link_set_width(link, FR_RING_VAST);

    if (kind == FR_OTHER_DIE)
        link->bypass_from = FR_BYPASS_FROM;
    else if (kind == FR_SAME_DIE && link->writer.width != FR_RING_VAST)
        link->bypass_from = BYPASS_WITHIN_DIE_FROM;
    else
        link->bypass_from = SIZE_MAX;
}

FR_NOINLINE bool fr_ring_link_make_room(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    link->room_wanted = length;
    if (link->link.connecting || link->hung_up)
        return false;
    if (link->minds_distance && length >= TIMED_FROM) {
        time_reader(link);
        suit_distance(link);
    }
    if (writer->width == FR_RING_NARROW && fr_ring_at_edge(writer, length))
        widen_if_busy(link, length);
    if (!fr_ring_make_room(writer, length))
        return false;
    writer->clear_to =
        fr_min(writer->clear_to, writer->position + FR_RING_WIDE); /* come back soon */
    return true;
}
