/* Which links to poll, and asking their peers for a wake-up. */
#include "base/clock.h"
#include "transport/shm/ring_link.h"

#define REVIEW_PERIOD (20 * FR_MILLISECOND)

enum {
    ALWAYS_HOT = 8 /* this few links cost less to poll than to sweep */
};

static fr_ring_link *link_at(fr_list *node)
{
    return fr_container_of(node, fr_ring_link, node);
}

void fr_ring_set_init(fr_ring_set *set, fr_home *home)
{
    *set = (fr_ring_set){.home = home};
    fr_list_init(&set->hot);
    fr_list_init(&set->ending);
    fr_list_init(&set->cold);
}

/* Deciding what to poll */

static bool has_record(const fr_ring_link *link)
{
    uint64_t word;
    return fr_ring_peek(&link->reader, &word) ||
           fr_shuttle_peek(&link->shuttle, &link->reader, &word);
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

    if (!wrote && link->set->width_wanted)
        fr_ring_link_narrow(link);
    if (!wrote && link->set->overflow_wanted)
        fr_ring_link_reclaim(link);
    return !wrote && !read;
}

void fr_ring_set_review(fr_ring_set *set, uint64_t now)
{
    bool due = now - set->last_review >= REVIEW_PERIOD;
    if (due) {
        fr_list_each_safe (at, &set->hot) {
            if (review_link(link_at(at)) && set->link_count > ALWAYS_HOT)
                fr_list_move(&set->cold, at);
        }
    }
    fr_list_each_safe (at, &set->cold) {
        if (has_record(link_at(at)) || (due && !review_link(link_at(at))))
            fr_list_move(&set->hot, at);
    }
    if (due) {
        set->last_review = now;
        set->width_wanted = set->overflow_wanted = false;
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
    atomic_thread_fence(memory_order_seq_cst); /* see fr_ring_link_wake() */
    return fr_list_empty(&set->ending) && !find_work(set, &set->hot) && !find_work(set, &set->cold);
}
