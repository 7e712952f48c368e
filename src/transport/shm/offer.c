/*
 * Offers: lists of cross-process copies that the target may make for their initiator.
 *
 * The list travels as a frame. A word in the segment holds the offer's number and state, and
 * whichever end first moves that on from FR_OFFER_OPEN owns the list. So an initiator never waits
 * for a target that is absent, only for one that is in the middle of a copy.
 */
#include "transport/shm/shm.h"

static uint64_t offer_word(uint32_t number, fr_offer_state state)
{
    return (uint64_t)number << 32 | state;
}

static bool claim(_Atomic uint64_t *word, uint32_t number, fr_offer_state state)
{
    uint64_t open = offer_word(number, FR_OFFER_OPEN);
    return atomic_compare_exchange_strong(word, &open, offer_word(number, state));
}

/* A target that has yet to read an offer that was taken back gets no more, to keep its ring free.
 */
bool fr_direct_offer(fr_link *link, uint32_t number, const fr_frame *frame)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    if (fr_ring_read_to(&shm->ring.writer) < shm->unread_offers_to)
        return false;
    shm->ring.mine->offers[number % FR_OFFERS] = offer_word(number, FR_OFFER_OPEN);
    return fr_ring_link_send(link, frame->head, frame->head_length, frame->body,
                             frame->body_length);
}

fr_offer_state fr_direct_check_offer(fr_link *link, uint32_t number, bool take_back)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    _Atomic uint64_t *word = &shm->ring.mine->offers[number % FR_OFFERS];
    if (take_back && claim(word, number, FR_OFFER_RETURNED))
        shm->unread_offers_to = shm->ring.writer.position;
    /* Whatever nonsense the peer has written there also returns the offer. */
    uint64_t state = *word ^ offer_word(number, 0);
    return (fr_offer_state)fr_min(state, FR_OFFER_RETURNED);
}

void fr_direct_take_offer(fr_link *link, uint32_t number, const fr_transfer_list *list)
{
    _Atomic uint64_t *word = &((fr_ring_link *)link)->theirs->offers[number % FR_OFFERS];
    if (!fr_direct_begin_help(link, 0))
        return;
    if (claim(word, number, FR_OFFER_TAKEN)) {
        bool made = fr_direct_copy(link, list) == list->count;
        *word = offer_word(number, made ? FR_OFFER_MADE : FR_OFFER_RETURNED);
    }
    fr_direct_end_help(link);
}
