/*
 * How much of its ring a link uses, and whether its records bypass the cache. Both are decided
 * when the writer runs out of room, and so at least once a lap.
 */
#include "transport/shm/ring_bypass.h"

/* These bound a worker's memory in an all-to-all. */
enum {
    WIDE_RINGS = 6,
    VAST_RINGS = 2,     /* which count as wide too */
    LINKS_WITH_VAST = 8 /* a worker with more links makes no ring vast */
};

#define VAST_FROM ((size_t)3 * FR_CACHE_LINE) /* a shorter record is no faster in a vast ring */
#define VAST_AFTER (32 * FR_RING_SIZE)        /* laps that show it worth touching so many pages */
#define ONE_WAY_RATIO 4

bool fr_ring_link_widen(fr_link *base)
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
    fr_assert(link->set->wide_rings <= WIDE_RINGS && link->set->vast_rings <= VAST_RINGS);
}

/* A blocked link may be waiting to write a piece that is too long for a narrow ring. */
void fr_ring_link_narrow(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    if (writer->width == FR_RING_NARROW || link->link.blocked ||
        fr_ring_read_to(writer) != writer->position)
        return;
    fr_segment_release(writer->base + FR_RING_NARROW, writer->width - FR_RING_NARROW);
    fr_ring_link_set_width(link, FR_RING_NARROW);
    writer->clear_to = 0; /* it may lie beyond the new edge */
}

static void widen_if_busy(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    bool reader_behind = writer->position - fr_ring_read_to(writer) > FR_KIB;
    if ((length > FR_KIB || reader_behind) && fr_ring_link_widen(&link->link)) {
        fr_ring_link_set_width(link, FR_RING_WIDE);
        link->widened_at = writer->position;
    }
}

/*
 * Writing a line that is still in the reader's own cache is slow. In a vast ring, that cache has
 * passed each line on to the shared one before it is written again. Its pages take milliseconds to
 * touch, which only a one-way flow or the longest messages repay: by 10 to 20% within a die.
 *
 * The reader must be close behind. A vast ring counts what it skips as lead, and cannot overflow:
 * with its reader still in the last lap it would be full at once, and hold up the next send.
 */
static void make_vast_if_busy(fr_ring_link *link, size_t length)
{
    const fr_ring_set *set = link->set;
    fr_ring_writer *writer = &link->writer;
    bool one_way = link->reader.position < writer->position / ONE_WAY_RATIO;
    if ((one_way || length >= FR_LONG_PIECE) && writer->position - link->widened_at >= VAST_AFTER &&
        set->vast_rings < VAST_RINGS && set->link_count <= LINKS_WITH_VAST &&
        !link->link.caps.loopback && writer->position - fr_ring_read_to(writer) <= FR_RING_WIDE)
        fr_ring_link_set_width(link, FR_RING_VAST);
}

FR_NOINLINE bool fr_ring_link_make_room(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    link->room_wanted = length;
    if (link->link.connecting || link->hung_up)
        return false;
    if (link->times_reader && length >= FR_BYPASS_FROM)
        fr_ring_bypass_time_reader(link);
    if (writer->width == FR_RING_WIDE && length >= VAST_FROM)
        make_vast_if_busy(link, length);
    if (writer->width == FR_RING_NARROW && fr_ring_at_edge(writer, length))
        widen_if_busy(link, length);
    if (!fr_ring_make_room(writer, length))
        return false;
    /* Brings the writer of a vast ring back here as often as that of a wide one. */
    writer->clear_to = fr_min(writer->clear_to, writer->position + FR_RING_WIDE);
    return true;
}
