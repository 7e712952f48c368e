/* Accesses: puts and gets that the provider makes straight to and from a peer's region. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

/* Up to this length, copying through a packet costs less than finding a registration. */
#define COPY_LIMIT (8 * FR_KIB)

#define TICK FR_SECOND
#define SLOWEST_CARD (4 * FR_MIB) /* bytes in a tick */

enum {
    MOST_SILENT_TICKS = 3, /* beyond those that the bytes could take */
};

typedef struct {
    fr_registration base;
    fr_ofi_work work; /* its link is null once it has been released */
    fr_ofi *ofi;
    fr_ofi_peer *peer;
    void *context;
    fr_fabric_operation piece; /* the one that is posted, or next */
    fr_fabric_place there;
    size_t length, left;
    bool is_get, posted;
    fr_ofi_work *of_stripe; /* if it is a piece of one, which has the memory and the link */

    /* The memory here is exactly one of these. */
    fr_ofi_packet *packet; /* with a copy of `buffer` */
    fr_ofi_region *region;
    fr_fabric_mr own;
    void *buffer;
} fabric_access;

/* Which accesses are made */

static bool is_copied(const fr_ofi *ofi, size_t length)
{
    return length <= fr_min(COPY_LIMIT, ofi->traits->packet_size);
}

bool fr_ofi_copies_put(const fr_link *base, size_t length)
{
    return is_copied(((const fr_ofi_link *)base)->ofi, length);
}

static bool provider_makes(const fr_ofi *ofi, bool gets)
{
    const char *kind = gets ? "gets" : "puts";
    const char *why_not = gets ? ofi->access_traits.no_gets : ofi->access_traits.no_puts;
    if (why_not && fr_is_first_mention(kind, why_not))
        fr_warn("%s through %s go as messages, and need their target's progress: %s", kind,
                ofi->traits->device, why_not);
    return !why_not;
}

/*
 * A provider that works in software needs the target's progress as a frame does, but a short frame
 * can complete sooner. Before a link is open, nothing is known of the provider.
 */
bool fr_ofi_suits_access(const fr_link *base, const fr_cursor *data, bool is_get)
{
    const fr_ofi_link *link = (const fr_ofi_link *)base;
    const fr_ofi *ofi = link->ofi;
    const fr_location *device = fr_cursor_device(data);
    if (!device && data->layout != FR_CONTIGUOUS)
        return false;
    bool is_short_put = !is_get && data->length <= FR_OFI_SURELY_BUFFERED;
    if (base->connecting)
        return !is_short_put;
    if (!fr_ofi_may_connect(link->peer) || !fr_link_can_register(base, data))
        return false;
    return provider_makes(ofi, is_get) && (!is_short_put || !ofi->access_traits.in_software ||
                                           ofi->transport.transports->settings->ofi_strict);
}

/* Waiting */

/* While a question is unanswered, it is the answer that has the link serviced. */
static fr_transfer_result wait_for_service(fr_ofi_link *link)
{
    link->access_waits = true;
    if (!link->asked_for_inlet)
        fr_ofi_retry_later(link);
    return FR_TRANSFER_WAITING;
}

/*
 * The provider may be about to replace a connection that has broken. What it then took would
 * overtake the accesses whose failure has yet to be seen, so those are waited for.
 */
static fr_transfer_result wait_for_provider(fr_ofi_link *link)
{
    fr_ofi_peer *peer = link->peer;
    if (link->ofi->access_traits.connects) {
        peer->inlet.draining = peer->inlet.posted;
        if (!peer->inlet.posted && fr_now() >= peer->inlet.ask_due)
            fr_ofi_ask_for_inlet(link);
    }
    return wait_for_service(link);
}

void fr_ofi_service_accesses(fr_ofi_link *link)
{
    if (!link->access_waits || fr_ofi_is_ending(link))
        return;
    link->access_waits = false;
    link->link.events->may_access(link->link.owner);
}

/* One access */

static void free_access(fabric_access *access)
{
    fr_ofi *ofi = access->ofi;
    if (access->packet)
        fr_ofi_return_packet(ofi, access->packet);
    else if (access->region)
        fr_ofi_drop_region(access->region);
    else
        ofi->ops->deregister_mr(ofi->fabric, &access->own);
    fr_ofi_release_peer(ofi, access->peer);
    free(access);
}

static void release(fr_registration *base)
{
    fabric_access *access = (fabric_access *)base;
    access->work.link = NULL;
    if (!access->posted)
        free_access(access);
}

static bool find_memory(fabric_access *access, const fr_transfer *transfer)
{
    fr_ofi *ofi = access->ofi;
    const fr_location *device = transfer->device ? fr_cursor_device(transfer->device) : NULL;
    if (!device && is_copied(ofi, transfer->length)) {
        if (!(access->packet = fr_ofi_borrow_packet(ofi)))
            return false;
        access->piece.data = access->packet->bytes;
        access->piece.mr = access->packet->mr;
        if (!access->is_get)
            memcpy(access->piece.data, transfer->data, transfer->length);
        return true;
    }
    if (device || ofi->access_traits.registers)
        access->region =
            fr_ofi_hold_region(ofi, 0, transfer->data, transfer->length, &access->piece.mr);
    return access->region ||
           fr_ofi_register(ofi, 0, transfer->data, transfer->length, device,
                           access->is_get ? FR_MR_COPY_TARGET : FR_MR_COPY_SOURCE, &access->own);
}

static fr_fabric_place place_of(const fr_transfer *transfer)
{
    const fr_rkey *key = transfer->rkey;
    return (fr_fabric_place){key->card.key.address + (transfer->address - key->address),
                             key->card.key.key};
}

static uint64_t address_of(const fr_ofi_link *link)
{
    return link->ofi->access_traits.connects ? link->peer->inlet.address : link->peer->address;
}

static fabric_access *create_access(fr_ofi_link *link, const fr_transfer *transfer, bool is_get)
{
    fabric_access *access = malloc(sizeof *access);
    if (!access)
        return NULL;
    fr_ofi_peer *peer = link->peer;
    *access = (fabric_access){
        .base.release = release,
        .work = {.kind = FR_OFI_ACCESS, .link = link},
        .ofi = link->ofi,
        .peer = peer,
        .context = transfer->context,
        .piece = {address_of(link), transfer->data, 0, &access->own, &access->work.context},
        .there = place_of(transfer),
        .length = transfer->length,
        .left = transfer->length,
        .is_get = is_get,
        .buffer = transfer->data};
    if (!find_memory(access, transfer)) {
        free(access);
        return NULL;
    }
    peer->links++;
    return access;
}

static int post_piece(fabric_access *access)
{
    fr_ofi *ofi = access->ofi;
    access->piece.length = fr_min(access->left, ofi->traits->longest_copy);
    return ofi->ops->access(ofi->fabric, &access->piece, access->there, access->is_get);
}

static void count_as_posted(fabric_access *access, fr_ofi_link *link)
{
    fr_ofi *ofi = access->ofi;
    fr_ofi_peer *peer = access->peer;
    access->posted = true;
    fr_list_append(&ofi->accesses, &access->work.node);
    ofi->accesses_posted++;
    ofi->puts_copied += access->packet && !access->is_get;
    link->lent += !access->packet && !access->of_stripe;
    if (!peer->inlet.posted++)
        peer->inlet.silent_ticks = 0;
    if (ofi->access_traits.connects && !ofi->access_traits.in_software)
        fr_timer_ensure(&ofi->transport.transports->poller, &ofi->watchdog, TICK);
    peer->inlet.bytes_posted += access->length;
    peer->inlet.rounds = 0;
    peer->inlet.ask_due = 0;
    peer->inlet.draining = access->piece.length < access->left; /* nothing may overtake the rest */
}

/* Each peer may have one whatever the others have, since those may be idle. */
static bool is_over_share(const fr_ofi_link *link)
{
    return link->peer->inlet.posted && link->ofi->accesses_posted >= link->ofi->access_traits.depth;
}

static bool is_ready(fr_ofi_link *link)
{
    const fr_ofi *ofi = link->ofi;
    fr_ofi_prepare_access(&link->link);
    return (!ofi->access_traits.connects || link->peer->inlet.entered) &&
           !link->peer->inlet.draining && !ofi->outlet_draining && !is_over_share(link);
}

/* Frees the access unless it starts. */
static int launch(fabric_access *access, fr_ofi_link *link)
{
    int error = post_piece(access);
    if (!error) {
        count_as_posted(access, link);
        return 0;
    }
    free_access(access);
    if (error == -EAGAIN)
        wait_for_provider(link);
    else
        fr_diag("the fabric has refused an access: %s", link->ofi->ops->error_text(error));
    return error;
}

/*
 * Nothing keeps order between two cards. The owner may have counted on the provider's order for
 * this access, so it is made to consider it again.
 */
static fr_transfer_result start_stripe(fr_ofi_link *link, fr_transfer *transfer, bool is_get)
{
    bool was_ordered = link->link.caps.orders_accesses;
    link->link.caps.orders_accesses = false;
    return was_ordered && link->peer->inlet.posted
               ? wait_for_service(link)
               : fr_ofi_start_stripe(link, transfer, place_of(transfer), is_get);
}

fr_transfer_result fr_ofi_start_access(fr_link *base, fr_transfer *transfer, bool is_get)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    fr_ofi *ofi = link->ofi;
    if (!provider_makes(ofi, is_get) || !fr_ofi_may_connect(link->peer) || fr_ofi_is_ending(link) ||
        (transfer->device && !fr_link_can_register(base, transfer->device)))
        return FR_TRANSFER_REFUSED;
    if (!is_ready(link))
        return wait_for_service(link);
    if (fr_ofi_should_stripe(link, transfer, is_get))
        return start_stripe(link, transfer, is_get);
    base->caps.orders_accesses = ofi->access_traits.ordered && !link->striping.accesses;

    fabric_access *access = create_access(link, transfer, is_get);
    int error = access ? launch(access, link) : -ENOMEM;
    if (error)
        return error == -EAGAIN ? FR_TRANSFER_WAITING : FR_TRANSFER_REFUSED;
    fr_debug("the fabric %s %zu bytes", is_get ? "reads" : "writes", transfer->length);
    transfer->data = access->piece.data;
    transfer->registration = &access->base;
    return FR_TRANSFER_STARTED;
}

int fr_ofi_access_piece(fr_ofi_link *link, const fr_fabric_operation *operation,
                        fr_fabric_place there, bool is_get)
{
    if (!fr_ofi_may_connect(link->peer))
        return -ENOTCONN;
    if (!is_ready(link)) {
        wait_for_service(link);
        return -EAGAIN;
    }
    fabric_access *access = malloc(sizeof *access);
    if (!access)
        return -ENOMEM;
    *access = (fabric_access){
        .work.kind = FR_OFI_ACCESS,
        .ofi = link->ofi,
        .peer = link->peer,
        .piece = {address_of(link), operation->data, 0, operation->mr, &access->work.context},
        .there = there,
        .length = operation->length,
        .left = operation->length,
        .is_get = is_get,
        .of_stripe = fr_container_of(operation->context, fr_ofi_work, context)};
    link->peer->links++;
    return launch(access, link);
}

static void count_as_over(fabric_access *access, int error)
{
    fr_ofi *ofi = access->ofi;
    fr_ofi_peer *peer = access->peer;
    access->posted = false;
    fr_list_remove(&access->work.node);
    ofi->accesses_posted--;
    peer->inlet.bytes_posted -= access->length;
    ofi->puts_copied -= access->packet && !access->is_get;
    if (error && !peer->inlet.draining)
        fr_diag("an access has failed, and goes as a message: %s", ofi->ops->error_text(error));
    if (error && ofi->access_traits.connects)
        peer->inlet.failed = peer->inlet.draining = true;
    if (--peer->inlet.posted == 0)
        fr_ofi_inlet_drained(ofi, peer);
}

void fr_ofi_accessed(fr_ofi_work *work, int error)
{
    fabric_access *access = fr_container_of(work, fabric_access, work);
    fr_ofi_link *link = work->link;
    size_t length = access->piece.length;
    access->peer->inlet.silent_ticks = 0;
    if (!error && (access->left -= length)) {
        access->piece.data = (char *)access->piece.data + length;
        access->there.address += length;
        if (!(error = link && !link->withdrawn ? post_piece(access) : -ECANCELED))
            return;
    }
    count_as_over(access, error);
    if (!link) {
        if (access->of_stripe)
            fr_ofi_piece_ended(access->of_stripe, error);
        free_access(access);
        return;
    }
    link->lent -= link->lent && !access->packet; /* the link may have given up waiting */
    if (fr_ofi_is_ending(link))
        fr_ofi_schedule(link);
    if (link->withdrawn)
        return;
    if (!error && access->packet && access->is_get)
        memcpy(access->buffer, access->packet->bytes, length);
    link->link.events->accessed(link->link.owner, access->context, !error);
}

/* Accesses that never end */

static bool is_stuck(const fr_ofi_peer *peer)
{
    return peer->inlet.silent_ticks > MOST_SILENT_TICKS + peer->inlet.bytes_posted / SLOWEST_CARD;
}

/*
 * A card needs nothing of the target's program, so silence means that the connection has broken at
 * that end. Soft-RoCE then tries again for ever. Only closing the outlet takes an access back, and
 * first those to other peers are left to finish, so that none of them is made twice.
 */
void fr_ofi_watch_accesses(fr_timer *timer)
{
    fr_ofi *ofi = fr_container_of(timer, fr_ofi, watchdog);
    unsigned stuck = 0;
    fr_list_each (at, &ofi->peers) {
        fr_ofi_peer *peer = fr_container_of(at, fr_ofi_peer, node);
        peer->inlet.silent_ticks++;
        stuck += is_stuck(peer) ? peer->inlet.posted : 0;
    }
    ofi->outlet_draining |= stuck != 0;
    if (stuck && stuck == ofi->accesses_posted && !ofi->set_aside_count) {
        fr_ofi_discard_outlet(ofi);
        fr_list_each_safe (at, &ofi->accesses)
            fr_ofi_accessed(fr_container_of(at, fr_ofi_work, node), -ETIMEDOUT);
    }
    if (ofi->accesses_posted)
        fr_timer_ensure(&ofi->transport.transports->poller, timer, TICK);
}

void fr_ofi_free_accesses(fr_ofi *ofi)
{
    for (; ofi->accesses_posted; ofi->accesses_posted--)
        free_access(fr_list_pop(&ofi->accesses, fabric_access, work.node));
}
