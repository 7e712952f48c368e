/* The worker's further cards. Each is a domain of its own, which has no packets. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

#define REOPEN_PAUSE (10 * FR_SECOND)
#define TICK (400 * FR_MILLISECOND)

enum {
    MOST_TICKS = 4,       /* that a piece may take; a link gives a rail only a few MiB at a time */
    PIECES_PER_TICK = 16, /* but many links share a card, and so do the host's other workers */
    PASSES_PER_IDLE_POLL = 16,
};

/* Opening */

void fr_ofi_init_rails(fr_ofi *ofi)
{
    ofi->rail_count = 1 + ofi->choice.further.count;
    ofi->rails->fabric = ofi->fabric;
    ofi->rails->device_types = ofi->traits->device_types;
    for (unsigned rail = 0; rail < ofi->rail_count; rail++)
        FR_LISTS_INIT(&ofi->rails[rail].pieces, &ofi->rails[rail].probes);
}

/* It has a page to itself, since a forked child may lack the pages that are registered. */
static int add_word(fr_ofi *ofi, fr_ofi_rail *card, fr_fabric *fabric)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *word = aligned_alloc(page, page);
    if (!word)
        return -ENOMEM;
    memset(word, 0, page);
    int error =
        ofi->ops->register_mr(fabric, word, sizeof(uint64_t), FR_HOST_MEMORY,
                              FR_MR_REGION | FR_MR_PEER_READS | FR_MR_COPY_TARGET, &card->word_mr);
    if (error)
        free(word);
    else
        card->word = word;
    return error;
}

/* A card that could not wake a worker that the first one does would leave its pieces unseen. */
static const char *open_card(fr_ofi *ofi, fr_ofi_rail *card)
{
    fr_fabric *fabric;
    int error = fr_ofi_open_fabric(ofi, card->provider, &fabric);
    if (error)
        return ofi->ops->error_text(error);
    if (ofi->wakes && !ofi->ops->wakes(fabric)) {
        ofi->ops->close(fabric);
        return "it has no descriptor to wait on";
    }
    if (!ofi->access_traits.in_software && (error = add_word(ofi, card, fabric))) {
        ofi->ops->close(fabric);
        return ofi->ops->error_text(error);
    }
    card->fabric = fabric;
    return NULL;
}

bool fr_ofi_open_rail(fr_ofi *ofi, unsigned rail)
{
    fr_ofi_rail *card = &ofi->rails[rail];
    if (card->fabric || fr_now() < card->retry_at)
        return card->fabric;
    const char *device = ofi->choice.further.offers[rail - 1].device;
    char reason[FR_REASON_SIZE];
    if (!card->provider)
        card->provider = fr_ofi_choose_further(&ofi->choice, ofi->transport.transports->settings,
                                               rail - 1, &card->device_types, reason);
    const char *why = card->provider ? open_card(ofi, card) : reason;
    if (!why) {
        ofi->has_open_rails = true;
        fr_info("the worker opens %s too, for long transfers", device);
        return true;
    }
    card->retry_at = fr_time_after(REOPEN_PAUSE);
    if (fr_is_first_mention(device, why))
        fr_warn("long transfers do without %s, which does not open: %s", device, why);
    return false;
}

/* Failures */

static void take_back_pieces(fr_ofi *ofi, unsigned rail, int error)
{
    fr_list_each_safe (at, &ofi->rails[rail].pieces)
        fr_ofi_piece_ended(fr_container_of(at, fr_ofi_work, node), error);
}

void fr_ofi_reset_rail(fr_ofi *ofi, unsigned rail)
{
    fr_ofi_rail *card = &ofi->rails[rail];
    ofi->ops->close_outlet(card->fabric);
    fr_list_each (at, &ofi->peers) {
        fr_ofi_path *paths = fr_container_of(at, fr_ofi_peer, node)->paths;
        if (paths)
            paths[rail].entered = false;
    }
    take_back_pieces(ofi, rail, -ETIMEDOUT);
    card->has_outlet = card->failed = false;
}

/* A provider without connections has no outlet to close, and reports every failure by itself. */
void fr_ofi_start_watching_rails(fr_ofi *ofi)
{
    if (ofi->access_traits.connects)
        fr_timer_ensure(&ofi->transport.transports->poller, &ofi->rail_watchdog, TICK);
}

static bool has_overdue_piece(fr_ofi_rail *card)
{
    unsigned count = 0, oldest = 0;
    fr_list_each (at, &card->pieces) {
        unsigned ticks = ++fr_container_of(at, fr_ofi_work, node)->ticks;
        oldest = (unsigned)fr_max(oldest, ticks);
        count++;
    }
    card->most_pieces = oldest > 1 ? (unsigned)fr_max(card->most_pieces, count) : count;
    return oldest > MOST_TICKS + card->most_pieces / PIECES_PER_TICK;
}

void fr_ofi_watch_rails(fr_timer *timer)
{
    fr_ofi *ofi = fr_container_of(timer, fr_ofi, rail_watchdog);
    for (unsigned rail = 1; rail < ofi->rail_count; rail++) {
        if (has_overdue_piece(&ofi->rails[rail]))
            fr_ofi_reset_rail(ofi, rail);
        if (!fr_list_empty(&ofi->rails[rail].pieces))
            fr_ofi_start_watching_rails(ofi);
    }
}

/* Progress */

static unsigned poll_rail(fr_ofi *ofi, unsigned rail)
{
    fr_fabric_completion found[FR_FABRIC_MOST_COMPLETIONS];
    unsigned count = ofi->ops->poll(ofi->rails[rail].fabric, found, FR_FABRIC_MOST_COMPLETIONS);
    for (unsigned i = 0; i < count; i++) {
        if (!found[i].context) /* such an error has cost no packet, since there are none here */
            continue;
        fr_ofi_work *work = fr_container_of(found[i].context, fr_ofi_work, context);
        if (work->kind == FR_OFI_PROBE)
            fr_ofi_probe_ended(ofi, rail, work, found[i].error);
        else
            fr_ofi_piece_ended(work, found[i].error);
    }
    if (ofi->rails[rail].failed)
        fr_ofi_reset_rail(ofi, rail);
    return count;
}

/* A card with no pieces of ours has only connections to accept, and must not slow short messages.
 */
unsigned fr_ofi_poll_rails(fr_ofi *ofi)
{
    bool all = ofi->access_traits.in_software || ofi->armed ||
               ++ofi->rail_polls % PASSES_PER_IDLE_POLL == 0;
    unsigned count = 0;
    for (unsigned rail = 1; rail < ofi->rail_count; rail++) {
        if (ofi->rails[rail].fabric && (all || !fr_list_empty(&ofi->rails[rail].pieces)))
            count += poll_rail(ofi, rail);
    }
    return count;
}

bool fr_ofi_rails_may_sleep(fr_ofi *ofi)
{
    for (unsigned rail = 0; rail < ofi->rail_count; rail++) {
        if (ofi->rails[rail].fabric && !ofi->ops->may_sleep(ofi->rails[rail].fabric))
            return false;
    }
    return true;
}

/* Closing */

void fr_ofi_stop_rails(fr_ofi *ofi)
{
    for (unsigned rail = 1; rail < ofi->rail_count; rail++) {
        if (ofi->rails[rail].fabric)
            ofi->ops->stop(ofi->rails[rail].fabric);
    }
}

void fr_ofi_free_pieces(fr_ofi *ofi)
{
    for (unsigned rail = 0; rail < ofi->rail_count; rail++) {
        take_back_pieces(ofi, rail, 0);
        fr_list_each_safe (at, &ofi->rails[rail].probes)
            fr_ofi_probe_ended(ofi, rail, fr_container_of(at, fr_ofi_work, node), 0);
    }
}

void fr_ofi_close_rails(fr_ofi *ofi)
{
    for (unsigned rail = 1; rail < ofi->rail_count; rail++) {
        if (ofi->rails[rail].word)
            ofi->ops->deregister_mr(ofi->rails[rail].fabric, &ofi->rails[rail].word_mr);
        free(ofi->rails[rail].word);
        if (ofi->rails[rail].fabric)
            ofi->ops->close(ofi->rails[rail].fabric);
        if (ofi->rails[rail].provider)
            ofi->ops->release(ofi->rails[rail].provider);
    }
}
