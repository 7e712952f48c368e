/*
 * Which of libfabric's offers a worker takes.
 *
 * A worker has one first card for all its peers, and cannot know theirs in advance. So the first
 * usable offer settles the network, as it does on every host that is built alike, and only the
 * cards on that network compete. The nearest wins, and workers are spread over those that are
 * equally near.
 *
 * Long transfers may also use the provider's other cards that are no farther, on any network: each
 * is matched with one of the peer's when the time comes.
 */
#ifndef FR_TRANSPORT_OFI_PICKER_H
#define FR_TRANSPORT_OFI_PICKER_H

#include "transport/ofi/cards.h"
#include "transport/ofi/provider.h"

/* How far a card got, in rising order. */
typedef enum {
    FR_CARD_NOT_OFFERED,
    FR_CARD_DOWN,
    FR_CARD_FAILED,
    FR_CARD_ON_OTHER_NETWORK,
    FR_CARD_FARTHER,
    FR_CARD_NEAREST,
} fr_card_verdict;

typedef struct {
    fr_fabric_offer offers[FR_MAX_RAILS - 1];
    unsigned count;
} fr_further_cards;

typedef struct {
    const fr_settings *settings;
    const fr_network *network;
    const fr_host_cards *cards;
    const fr_locality *locality;
    bool takes_seat;           /* a worker does, but a report of what it would pick does not */
    fr_card_verdict *verdicts; /* optional: one for each card, zeroed, to be filled in */

    int seat; /* a descriptor for the caller to close when it gives up the card; starts as -1 */
    const char *refusal; /* why an offer was passed over, if any was */
    fr_further_cards further;
} fr_picker;

/* The `pick` of fr_fabric_criteria, for an fr_picker. */
const fr_fabric_offer *fr_pick_offer(void *arg, const fr_fabric_offer *offers, unsigned count);

/* Whether a card is known to reach another of its provider's, which has this address. */
bool fr_offer_reaches(const fr_fabric_offer *offer, const struct sockaddr_storage *address,
                      const fr_settings *settings, const fr_network *network);

#endif
