#include "mem/card.h"

#include "base/descriptor.h"

void fr_card_set_init(fr_card_set *cards)
{
    *cards = (fr_card_set){.generation = fr_fork_generation};
    fr_list_init(&cards->list);
}

/* A forked child must leave its parent's cards alone. */
fr_card_key fr_card_set_expose(fr_card_set *cards, struct ucp_mem *region)
{
    fr_card_key key = {0};
    if (cards->generation != fr_fork_generation)
        return key;
    fr_lock_acquire(&cards->lock);
    if (!fr_list_empty(&cards->list)) {
        fr_card *card = fr_list_first(&cards->list, fr_card, node);
        key = card->expose(card, region);
    }
    fr_lock_release(&cards->lock);
    return key;
}

void fr_card_set_withdraw(fr_card_set *cards, struct ucp_mem *region)
{
    fr_lock_acquire(&cards->lock);
    fr_list_each (at, &cards->list) {
        fr_card *card = fr_container_of(at, fr_card, node);
        card->withdraw(card, region);
    }
    fr_lock_release(&cards->lock);
}
