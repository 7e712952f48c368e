#include "transport/ofi/picker.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "base/compiler.h"
#include "base/descriptor.h"

enum {
    MOST_EQUALS = 64,
    MOST_SEATS = 256, /* on one card */
};

typedef struct {
    const fr_fabric_offer *offers[MOST_EQUALS];
    unsigned count, distance;
} nearest;

/* Networks */

/* Every link has the same link-local subnet, so that one proves nothing. */
static bool share_subnet(const fr_network *network, const fr_fabric_offer *one,
                         const struct sockaddr_storage *other)
{
    fr_route a, b;
    if (!fr_route_from(&a, (const struct sockaddr *)&one->address) ||
        !fr_route_from(&b, (const struct sockaddr *)other))
        return false;
    const fr_interface *interface = fr_network_owner(network, &a);
    bool shared = interface && !(a.ip[0] == 0xfe && (a.ip[1] & 0xc0) == 0x80);
    for (size_t i = 0; shared && i < sizeof a.ip; i++)
        shared = !((a.ip[i] ^ b.ip[i]) & interface->mask[i]);
    return shared;
}

bool fr_offer_reaches(const fr_fabric_offer *offer, const struct sockaddr_storage *address,
                      const fr_settings *settings, const fr_network *network)
{
    return offer->one_network || settings->ofi_routed || share_subnet(network, offer, address);
}

static bool share_provider(const fr_fabric_offer *one, const fr_fabric_offer *other)
{
    return one->protocol == other->protocol && strcmp(one->provider, other->provider) == 0;
}

static bool share_network(const fr_picker *picker, const fr_fabric_offer *first,
                          const fr_fabric_offer *other)
{
    return share_provider(first, other) &&
           fr_offer_reaches(first, &other->address, picker->settings, picker->network);
}

/* Spreading */

/* Slurm's comes last, since the ranks of another launcher inherit its daemon's. */
static unsigned long preferred_turn(const fr_locality *locality)
{
    static const char *const local_ranks[] = {"LOCAL_RANK",        "OMPI_COMM_WORLD_LOCAL_RANK",
                                              "MPI_LOCALRANKID",   "MV2_COMM_WORLD_LOCAL_RANK",
                                              "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID",
                                              "SLURM_LOCALID"};
    for (size_t i = 0; i < fr_count_of(local_ranks); i++) {
        const char *rank = getenv(local_ranks[i]);
        if (rank && *rank >= '0' && *rank <= '9')
            return strtoul(rank, NULL, 10);
    }
    unsigned core = 0;
    while (core < CPU_SETSIZE && !CPU_ISSET(core, &locality->cores))
        core++;
    return core;
}

static bool sit(int fd, const char *device, unsigned seat)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "ferrule-card/%s/%u", device, seat);
    size_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1);
    return bind(fd, (struct sockaddr *)&name, (socklen_t)length) == 0;
}

/*
 * Ranks alone would not spread well: a launcher that deals them out to two sockets in turn gives
 * each socket only even or only odd ones. So each card has numbered seats, and a worker takes the
 * lowest that is free, beginning with the card of its rank. A seat is the name of a socket that
 * never listens, so the kernel frees it when its process dies.
 */
static const fr_fabric_offer *spread(fr_picker *picker, const nearest *equals)
{
    unsigned turn = (unsigned)(preferred_turn(picker->locality) % equals->count);
    if (picker->takes_seat && equals->count > 1)
        picker->seat = fr_socket(AF_UNIX, SOCK_STREAM);
    for (unsigned i = 0; picker->seat >= 0 && i < MOST_SEATS * equals->count; i++) {
        const fr_fabric_offer *offer = equals->offers[(turn + i) % equals->count];
        if (sit(picker->seat, offer->device, i / equals->count))
            return offer;
        if (errno != EADDRINUSE)
            break;
    }
    return equals->offers[turn];
}

/* Picking */

static void record(const fr_picker *picker, const fr_fabric_offer *offer, fr_card_verdict verdict)
{
    const fr_host_card *card = fr_host_cards_find(picker->cards, offer->device);
    if (card && picker->verdicts && picker->verdicts[card - picker->cards->each] < verdict)
        picker->verdicts[card - picker->cards->each] = verdict;
}

static bool is_usable(fr_picker *picker, const fr_fabric_offer *offer, const fr_host_card *card)
{
    if (!fr_settings_allow_device(picker->settings->net_devices, offer->device)) {
        picker->refusal = picker->refusal ? picker->refusal : FR_NOT_NAMED;
    } else if (offer->down || (card && card->obstacle)) {
        picker->refusal = FR_ALL_PORTS_DOWN;
        record(picker, offer, FR_CARD_DOWN);
    } else if (offer->failed) {
        record(picker, offer, FR_CARD_FAILED);
    } else {
        return true;
    }
    return false;
}

/* Of several offers for one card, the first is the best. */
static void consider(nearest *equals, const fr_fabric_offer *offer, unsigned distance)
{
    if (distance < equals->distance)
        *equals = (nearest){.distance = distance};
    for (unsigned i = 0; i < equals->count; i++) {
        if (strcmp(equals->offers[i]->device, offer->device) == 0)
            return;
    }
    if (distance == equals->distance && equals->count < MOST_EQUALS)
        equals->offers[equals->count++] = offer;
}

/*
 * They begin after the first card, so that workers which are spread over the cards stay so when the
 * rails are limited. A provider in software offers every interface, so the user must have chosen.
 */
static void find_further(fr_picker *picker, const fr_fabric_offer *offers, unsigned count,
                         const fr_fabric_offer *taken, unsigned distance)
{
    const fr_settings *settings = picker->settings;
    bool named = strcmp(settings->net_devices, "all") != 0;
    nearest rails = {.distance = 0};
    for (const fr_fabric_offer *offer = offers; offer < offers + count; offer++) {
        const fr_host_card *card = fr_host_cards_find(picker->cards, offer->device);
        if ((card || named) && share_provider(taken, offer) && is_usable(picker, offer, card) &&
            fr_card_distance(card, picker->locality) <= distance)
            consider(&rails, offer, 0);
    }
    unsigned first = 0, most = (unsigned)fr_max(settings->rndv_rails, settings->rma_rails);
    while (first < rails.count && strcmp(rails.offers[first]->device, taken->device) != 0)
        first++;
    picker->further.count = 0;
    for (unsigned i = 1; first < rails.count && i < fr_min(rails.count, most); i++)
        picker->further.offers[picker->further.count++] = *rails.offers[(first + i) % rails.count];
}

const fr_fabric_offer *fr_pick_offer(void *arg, const fr_fabric_offer *offers, unsigned count)
{
    fr_picker *picker = arg;
    fr_fd_close(picker->seat);
    picker->seat = -1;
    if (picker->verdicts && count && offers->hardware)
        memset(picker->verdicts, 0, picker->cards->count * sizeof *picker->verdicts);

    const fr_fabric_offer *first = NULL;
    nearest equals = {.distance = UINT_MAX};
    for (const fr_fabric_offer *offer = offers; offer < offers + count; offer++) {
        const fr_host_card *card = fr_host_cards_find(picker->cards, offer->device);
        if (!is_usable(picker, offer, card))
            continue;
        bool competes = !first || (card && share_network(picker, first, offer));
        first = first ? first : offer;
        record(picker, offer, competes ? FR_CARD_FARTHER : FR_CARD_ON_OTHER_NETWORK);
        if (competes)
            consider(&equals, offer, fr_card_distance(card, picker->locality));
    }
    for (unsigned i = 0; i < equals.count; i++)
        record(picker, equals.offers[i], FR_CARD_NEAREST);
    if (!equals.count)
        return NULL;
    const fr_fabric_offer *taken = spread(picker, &equals);
    find_further(picker, offers, count, taken, equals.distance);
    return taken;
}
