/*
 * Which links to poll, and asking their peers for a wake-up.
 *
 * A pass reads a few links, however many there are. Every other peer rings the doorbell after it
 * has written, which makes its link warm. A link is hot if it is among the worker's first MOST_HOT,
 * or if its peer rings often. Only a worker with more links than that ever demotes one.
 *
 * Demoting a hot link races with a write in flight. The writer stores its record and then loads
 * `doorbell_slot`, with no fence between, since that would slow every message. So it may see no
 * slot while its record has yet to reach memory. That takes well under a microsecond, and the link
 * is therefore polled for a grace period after its demotion. No manual promises such a bound, and a
 * peer can clear the doorbell, so each tick of the clock also sweeps some of the cold links.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "transport/shm/ring_link.h"

#define REVIEW_PERIOD (20 * FR_MILLISECOND)
#define GRACE_PERIOD (50 * FR_MICROSECOND)

enum {
    MOST_HOT = 8,
    MOST_WARM = 4,
    DOORBELLS_BEFORE_HOT = 32, /* within one review period */
    SWEPT_PER_TICK = 32,
};

static fr_ring_link *link_at(fr_list *node)
{
    return fr_container_of(node, fr_ring_link, node);
}

static bool has_record(const fr_ring_link *link)
{
    uint64_t word;
    return fr_ring_peek(&link->reader, &word) ||
           fr_shuttle_peek(&link->shuttle, &link->reader, &word);
}

/* A link's heat */

/* Leaves the link on its list, and tells the peer nothing. */
static void set_heat(fr_ring_link *link, fr_ring_heat heat)
{
    fr_ring_set *set = link->set;
    set->counts[link->heat]--;
    set->counts[heat]++;
    fr_assert(set->counts[FR_RING_HOT] <= MOST_HOT);
    set->overfull = set->counts[FR_RING_WARM] > MOST_WARM;
    link->heat = (uint8_t)heat;
    link->always_announces = link->peer_sleeps || heat == FR_RING_COLD;
}

static void promote(fr_ring_link *link)
{
    set_heat(link, FR_RING_HOT);
    atomic_store_explicit(&link->mine->doorbell_slot, 0, memory_order_relaxed);
}

static void demote(fr_ring_link *link)
{
    set_heat(link, FR_RING_WARM);
    atomic_store(&link->mine->doorbell_slot, link->slot + 1);
    link->grace_until = fr_time_after(GRACE_PERIOD);
    link->may_be_unread = true;
}

void fr_ring_link_warm(fr_ring_link *link)
{
    if (link->heat != FR_RING_COLD)
        return;
    set_heat(link, FR_RING_WARM);
    fr_list_move(&link->set->polled, &link->node);
}

void fr_ring_link_mark_unread(fr_ring_link *link)
{
    fr_ring_link_warm(link);
    link->may_be_unread = true;
}

/* Stops polling a warm link, unless it may hold a record for which the peer will not ring. */
static void try_to_cool(fr_ring_link *link)
{
    fr_assert(link->heat == FR_RING_WARM);
    if (link->grace_until && fr_now() < link->grace_until)
        return;
    link->grace_until = 0;
    if (link->may_be_unread && has_record(link))
        return;
    link->may_be_unread = false;
    if (link->theirs->cannot_ring) {
        set_heat(link, FR_RING_ALWAYS);
        return;
    }
    set_heat(link, FR_RING_COLD);
    fr_list_move(&link->set->cold, &link->node);
}

void fr_ring_link_hang_up(fr_ring_link *link)
{
    if (link->hung_up)
        return;
    link->hung_up = true;
    link->writer.clear_to = 0;
    set_heat(link, FR_RING_ALWAYS);
    fr_list_move(&link->set->ending, &link->node);
}

/* Joining and leaving */

fr_ring_set *fr_ring_set_create(fr_transports *transports)
{
    fr_ring_set *set = malloc(sizeof *set);
    if (!set)
        return NULL;
    *set = (fr_ring_set){.transports = transports, .doorbell = &set->private_doorbell};
    FR_LISTS_INIT(&set->polled, &set->ending, &set->cold);
    return set;
}

void fr_ring_set_destroy(fr_ring_set *set)
{
    if (set)
        free((void *)set->slots);
    free(set);
}

bool fr_ring_set_reserve(fr_ring_set *set, unsigned links)
{
    if (set->link_count + links <= set->slot_count)
        return true;
    unsigned count = set->slot_count ? 2 * set->slot_count : MOST_HOT;
    fr_ring_link **slots =
        (fr_ring_link **)realloc((void *)set->slots, count * sizeof(fr_ring_link *));
    if (!slots)
        return false;
    set->slots = slots;
    while (set->slot_count < count)
        slots[set->slot_count++] = NULL;
    return true;
}

void fr_ring_set_add(fr_ring_link *link)
{
    fr_ring_set *set = link->set;
    fr_assert(set->link_count < set->slot_count);
    while (set->slots[set->first_free_slot])
        set->first_free_slot++;
    link->slot = set->first_free_slot;
    set->slots[link->slot] = link;
    set->link_count++;
    set->counts[link->heat]++;
    fr_list_append(&set->polled, &link->node);
    if (set->counts[FR_RING_HOT] < MOST_HOT)
        promote(link);
    else
        demote(link);
}

void fr_ring_set_remove(fr_ring_link *link)
{
    fr_ring_set *set = link->set;
    set_heat(link, FR_RING_ALWAYS);
    set->counts[FR_RING_ALWAYS]--;
    set->link_count--;
    set->slots[link->slot] = NULL;
    set->first_free_slot = (unsigned)fr_min(set->first_free_slot, link->slot);
    fr_list_remove(&link->node);
}

/* Before a pass */

static void promote_if_busy(fr_ring_link *link)
{
    fr_ring_set *set = link->set;
    if (link->doorbells_since != set->last_review) {
        link->doorbells_since = set->last_review;
        link->doorbells = 0;
    }
    if (link->heat != FR_RING_WARM || ++link->doorbells < DOORBELLS_BEFORE_HOT)
        return;
    if (set->counts[FR_RING_HOT] < MOST_HOT)
        promote(link);
    else
        set->heat_wanted = true;
}

static void mark_unread(void *arg, unsigned bit)
{
    const fr_ring_set *set = arg;
    for (unsigned slot = bit; slot < set->slot_count; slot += FR_DOORBELL_BITS) {
        if (set->slots[slot]) {
            fr_ring_link_mark_unread(set->slots[slot]);
            promote_if_busy(set->slots[slot]);
        }
    }
}

FR_NOINLINE void fr_ring_set_update(fr_ring_set *set)
{
    if (fr_doorbell_peek(set->doorbell)) {
        fr_doorbell_drain(set->doorbell, mark_unread, set);
        if (++set->drains_in_a_row < MOST_WARM) /* cooling would delay the message */
            return;
    }
    set->drains_in_a_row = 0;
    fr_list_each_safe (at, &set->polled) {
        if (!set->overfull)
            break;
        if (link_at(at)->heat == FR_RING_WARM)
            try_to_cool(link_at(at));
    }
}

void fr_ring_set_rest(fr_ring_set *set)
{
    fr_list_each_safe (at, &set->polled) {
        if (link_at(at)->heat == FR_RING_WARM)
            try_to_cool(link_at(at));
        else if (link_at(at)->heat == FR_RING_HOT && set->link_count > MOST_HOT)
            demote(link_at(at));
    }
}

/* At each tick */

static void sweep(fr_ring_set *set)
{
    for (size_t left = fr_min(set->counts[FR_RING_COLD], SWEPT_PER_TICK); left; left--) {
        fr_ring_link *link = link_at(set->cold.next);
        fr_assert(link->heat == FR_RING_COLD);
        if (has_record(link))
            fr_ring_link_mark_unread(link);
        else
            fr_list_move(&set->cold, &link->node);
    }
}

/* Takes back memory that other links want. Returns whether the link has been idle. */
static bool review_link(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    bool wrote = writer->position != link->reviewed_write;
    bool read = link->reader.position != link->reviewed_read;
    link->reviewed_write = writer->position;
    link->reviewed_read = link->reader.position;

    if (!wrote && link->set->width_wanted)
        fr_ring_link_narrow(link);
    if (!wrote && link->set->overflow_wanted)
        fr_ring_link_reclaim(link);
    return !wrote && !read;
}

/* Demotes idle hot links; and the oldest one, if a busy link is waiting to become hot. */
static void review_polled(fr_ring_set *set)
{
    fr_list_each_safe (at, &set->polled) {
        fr_ring_link *link = link_at(at);
        bool idle = review_link(link);
        if (link->heat == FR_RING_WARM) {
            try_to_cool(link);
        } else if (link->heat == FR_RING_HOT && set->link_count > MOST_HOT &&
                   (idle || set->heat_wanted)) {
            set->heat_wanted = false;
            demote(link);
        }
    }
}

void fr_ring_set_review(fr_ring_set *set, uint64_t now)
{
    sweep(set);
    if (now - set->last_review < REVIEW_PERIOD)
        return;
    if (set->width_wanted || set->overflow_wanted) {
        fr_list_each (at, &set->cold)
            review_link(link_at(at));
    }
    review_polled(set);
    set->last_review = now;
    set->width_wanted = set->overflow_wanted = set->heat_wanted = false;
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

static bool find_work(fr_list *links)
{
    fr_list_each (at, links) {
        fr_ring_link *link = link_at(at);
        bool waits_for_room = link->link.blocked && !link->link.connecting;
        if (has_record(link) ||
            (waits_for_room && fr_ring_could_fit(&link->writer, link->room_wanted))) {
            fr_ring_link_mark_unread(link);
            return true;
        }
    }
    return false;
}

bool fr_ring_set_has_work(fr_ring_set *set)
{
    if (fr_doorbell_peek(set->doorbell))
        fr_doorbell_drain(set->doorbell, mark_unread, set);
    return find_work(&set->polled);
}

bool fr_ring_set_arm(fr_ring_set *set)
{
    ask_to_be_woken(&set->polled);
    ask_to_be_woken(&set->cold);
    atomic_thread_fence(memory_order_seq_cst); /* see fr_ring_link_wake() */
    return fr_list_empty(&set->ending) && !find_work(&set->polled) && !find_work(&set->cold);
}
