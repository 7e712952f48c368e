/*
 * One record's worth of memory for ping-pong traffic: whoever read it last may write it.
 *
 * A line of a ring crosses between the caches twice for each use, once to be written and once to
 * be read. The shuttle's lines are already with the side that answers, so they cross only once.
 *
 * A record in the shuttle stands in for one line of its writer's ring, and bears that line's stamp.
 * The reader polls for the next stamp in both places, and so the order is kept. The two sides'
 * stamps differ in their lowest bit, so that neither takes its own record for an answer.
 */
#ifndef FR_TRANSPORT_SHM_SHUTTLE_H
#define FR_TRANSPORT_SHM_SHUTTLE_H

#include "transport/shm/ring.h"

#define FR_SHUTTLE_SIZE (sizeof(fr_record) + FR_RECORD_MAX)

/* One side's view. Who holds it is never read from shared memory. */
typedef struct {
    fr_record *record;
    uint32_t own_mark, peer_mark; /* for the stamp's lowest bit */
    bool held;
} fr_shuttle;

/* Side 0 holds it first. Its stamps stay odd, so side 1 finds none in untouched memory. */
static inline fr_shuttle fr_shuttle_open(void *memory, int side)
{
    return (fr_shuttle){memory, (uint32_t)side, !side, side == 0};
}

/* Sends a whole frame, and the shuttle with it. */
FR_INLINE void fr_shuttle_publish(fr_shuttle *shuttle, fr_ring_writer *writer, size_t length)
{
    fr_assert(shuttle->held && length <= FR_RECORD_MAX && fr_ring_has_room(writer, 0));
    uint64_t position = writer->position;
    fr_ring_clear_false_stamp(writer, position + FR_CACHE_LINE);
    /* Release: pairs with the acquire in fr_shuttle_peek(). */
    atomic_store_explicit(&shuttle->record->word,
                          fr_record_word(position, FR_RECORD_WHOLE, length) ^ shuttle->own_mark,
                          memory_order_release);
    writer->position = position + FR_CACHE_LINE;
    shuttle->held = false;
}

/* As fr_ring_peek(). */
FR_INLINE bool fr_shuttle_peek(const fr_shuttle *shuttle, const fr_ring_reader *reader,
                               uint64_t *word)
{
    if (shuttle->held)
        return false;
    *word = atomic_load_explicit(&shuttle->record->word, memory_order_acquire);
    return ((uint32_t)*word ^ shuttle->peer_mark) == fr_ring_stamp(reader->position);
}

/* Once its record has been used. */
FR_INLINE void fr_shuttle_take(fr_shuttle *shuttle, fr_ring_reader *reader)
{
    reader->position += FR_CACHE_LINE;
    shuttle->held = true;
}

#endif
