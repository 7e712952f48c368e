/*
 * The RDMA cards with which a context's regions are registered: one for each worker that has opened
 * the fabric. So a program that talks only within its host has none, and registers nothing.
 */
#ifndef FR_MEM_CARD_H
#define FR_MEM_CARD_H

#include <stdint.h>

#include "base/list.h"
#include "base/lock.h"

struct ucp_mem;

/* How one worker's card knows a region. It is part of the wire format. */
typedef struct {
    uint64_t worker;  /* its id; zero if there is no such key */
    uint64_t address; /* of the region's first byte, as the card counts */
    uint64_t key;
} fr_card_key;

/* Both functions are called from any thread, with the set's lock held. */
typedef struct fr_card {
    /* Opens the region to peers, unless it is open already or cannot be. */
    fr_card_key (*expose)(struct fr_card *card, struct ucp_mem *region);

    /* When it returns, no peer touches the region through this card any more. */
    void (*withdraw)(struct fr_card *card, struct ucp_mem *region);

    fr_list node;
} fr_card;

typedef struct {
    fr_lock lock; /* over the list and the cards' registrations. It is taken before the table's. */
    fr_list list;
    unsigned generation; /* fr_fork_generation when it was made */
} fr_card_set;

void fr_card_set_init(fr_card_set *cards);

/* For a key that is being packed, and so does not know its worker: the first card's. */
fr_card_key fr_card_set_expose(fr_card_set *cards, struct ucp_mem *region);

/* The region's token must have been wiped, so that it cannot be exposed again. */
void fr_card_set_withdraw(fr_card_set *cards, struct ucp_mem *region);

#endif
