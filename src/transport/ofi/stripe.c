/*
 * A stripe: a long message's copy, or an access, that is made in pieces.
 *
 * Each piece goes to the rail that has the least in hand, and none is given more than a few. So a
 * faster card comes back for more sooner, and no speed need be known.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "transport/ofi/ofi.h"

/* Less than this is over before the peer could have been asked for a key. */
#define STRIPE_FROM FR_MIB
/* Shorter accesses are limited by how fast they can be posted, and not by a card. */
#define SHORTEST_ACCESS (64 * FR_KIB)

#define SHORTEST_PIECE (256 * FR_KIB)
#define LONGEST_PIECE FR_MIB

enum {
    PIECES_OF_THE_REST = 16,
    PIECES_PER_RAIL = 4,
};

/* The buffer here, as one card knows it. */
typedef struct {
    const fr_fabric_mr *mr; /* null if it is not registered */
    fr_ofi_region *region;
    fr_fabric_mr own;
    bool tried;
} registration;

typedef struct {
    fr_registration base;
    fr_ofi *ofi;
    fr_ofi_link *link; /* null once it has been released */
    fr_ofi_peer *peer;
    fr_transfer transfer;
    fr_fabric_place there; /* on the peer's first card */
    fr_rail_keys *keys, own_keys;
    size_t dealt; /* bytes from the start */
    unsigned posted;
    fr_list lost;      /* pieces to be made again */
    unsigned unsealed; /* a bit for each rail that is due a seal */
    bool is_get, failed;
    fr_list node;
    registration here[];
} stripe;

typedef struct {
    fr_ofi_work work;
    stripe *whole;
    size_t offset, length; /* the length of a seal is zero */
    unsigned rail;
} piece;

static piece *piece_at(fr_list *node)
{
    return fr_container_of(node, piece, work.node);
}

static unsigned rail_limit(const fr_ofi *ofi, const fr_transfer *transfer)
{
    const fr_settings *settings = ofi->transport.transports->settings;
    return transfer->rkey ? settings->rma_rails : settings->rndv_rails;
}

/* The buffer here */

static bool register_on(stripe *whole, unsigned rail)
{
    const fr_transfer *transfer = &whole->transfer;
    registration *here = &whole->here[rail];
    if (here->tried)
        return here->mr;
    here->tried = true;
    const fr_location *device = transfer->device ? fr_cursor_device(transfer->device) : NULL;
    if (transfer->rkey && (device || whole->ofi->access_traits.registers))
        here->region =
            fr_ofi_hold_region(whole->ofi, rail, transfer->data, transfer->length, &here->mr);
    if (!here->region &&
        fr_ofi_register(whole->ofi, rail, transfer->data, transfer->length, device,
                        whole->is_get ? FR_MR_COPY_TARGET : FR_MR_COPY_SOURCE, &here->own))
        here->mr = &here->own;
    return here->mr;
}

static void free_stripe(stripe *whole)
{
    fr_ofi *ofi = whole->ofi;
    for (unsigned rail = 0; rail < ofi->rail_count; rail++) {
        if (whole->here[rail].region)
            fr_ofi_drop_region(whole->here[rail].region);
        else if (whole->here[rail].mr)
            ofi->ops->deregister_mr(ofi->rails[rail].fabric, &whole->here[rail].own);
    }
    fr_list_each_safe (at, &whole->lost)
        free(piece_at(at));
    fr_ofi_release_peer(ofi, whole->peer);
    free(whole);
}

static void release(fr_registration *base)
{
    stripe *whole = (stripe *)base;
    fr_ofi_striping *striping = &whole->link->striping;
    --*(whole->transfer.rkey ? &striping->accesses : &striping->messages);
    fr_ofi_cancel_questions(whole->link, &whole->own_keys);
    fr_list_detach(&whole->node);
    whole->link = NULL;
    if (!whole->posted)
        free_stripe(whole);
}

/* Posting one piece */

/* An access then goes as frames. A message shares the packets' connection, and so their fate. */
static void fail(stripe *whole, int error)
{
    whole->failed = true;
    if (!whole->transfer.rkey)
        fr_ofi_fail(whole->link, UCS_ERR_CONNECTION_RESET, "the fabric has failed: %s",
                    whole->ofi->ops->error_text(error));
}

static bool post_on_first_card(stripe *whole, fr_fabric_operation *operation, size_t offset)
{
    fr_ofi *ofi = whole->ofi;
    fr_fabric_place there = {whole->there.address + offset, whole->there.key};
    operation->peer = whole->peer->address;
    int error = whole->transfer.rkey
                    ? fr_ofi_access_piece(whole->link, operation, there, whole->is_get)
                    : ofi->ops->write(ofi->fabric, operation, there);
    if (error == -EAGAIN && !whole->transfer.rkey)
        fr_ofi_retry_later(whole->link);
    else if (error && error != -EAGAIN)
        fail(whole, error);
    return !error;
}

static bool post_on_further_card(stripe *whole, unsigned rail, fr_fabric_operation *operation,
                                 size_t offset)
{
    const fr_transfer *transfer = &whole->transfer;
    fr_fabric_place there = whole->keys->places[whole->peer->paths[rail].peer_rail];
    there.address += offset + (transfer->rkey ? transfer->address - transfer->rkey->address : 0);
    return fr_ofi_post_on_path(whole->link, rail, operation, there, whole->is_get);
}

static void count_as_posted(piece *part, unsigned rail)
{
    stripe *whole = part->whole;
    part->rail = rail;
    fr_list_move(&whole->ofi->rails[rail].pieces, &part->work.node);
    whole->posted++;
    whole->link->lent++;
    whole->link->striping.load[rail] += (uint32_t)part->length;
}

static piece *create_piece(stripe *whole, size_t length)
{
    piece *part = malloc(sizeof *part);
    if (!part) {
        fr_ofi_retry_later(whole->link);
        return NULL;
    }
    *part = (piece){{.kind = FR_OFI_PIECE}, whole, whole->dealt, length, 0};
    fr_list_init(&part->work.node);
    return part;
}

static bool post(piece *part, unsigned rail)
{
    stripe *whole = part->whole;
    if (!register_on(whole, rail))
        return false;
    fr_fabric_operation operation = {0, whole->transfer.data + part->offset, part->length,
                                     whole->here[rail].mr, &part->work.context};
    if (!(rail ? post_on_further_card(whole, rail, &operation, part->offset)
               : post_on_first_card(whole, &operation, part->offset)))
        return false;
    count_as_posted(part, rail);
    if (rail && !whole->is_get && whole->ofi->access_traits.acks_early)
        whole->unsealed |= UCS_BIT(rail);
    return true;
}

/*
 * A frame on the first card could reach memory before writes that a further one has acknowledged.
 * A read cannot overtake them, so one follows the last: the seal. A path that has been closed has
 * no need of it, since its card has had time enough.
 */
static void seal(stripe *whole)
{
    for (unsigned rail = 1; rail < whole->ofi->rail_count; rail++) {
        if (!(whole->unsealed & UCS_BIT(rail)))
            continue;
        if (whole->peer->paths[rail].up && whole->peer->paths[rail].entered) {
            piece *part = create_piece(whole, 0);
            if (!part || !fr_ofi_read_word(whole->link, rail, &part->work.context)) {
                free(part);
                fr_ofi_retry_later(whole->link);
                continue;
            }
            count_as_posted(part, rail);
        }
        whole->unsealed &= ~UCS_BIT(rail);
    }
}

/* Dealing */

static void redo_lost_pieces(stripe *whole)
{
    fr_list_each_safe (at, &whole->lost) {
        piece *part = piece_at(at);
        if (whole->link->striping.dropping & UCS_BIT(part->rail))
            continue;
        if (part->length && !whole->failed && post(part, 0))
            continue;
        if (part->length && !whole->failed)
            return;
        fr_list_remove(at);
        free(part);
    }
}

/* The first card, and those with a path and a key. */
static unsigned find_rails(stripe *whole)
{
    unsigned rails = fr_ofi_find_paths(whole->link, rail_limit(whole->ofi, &whole->transfer));
    fr_ofi_ask_for_keys(whole->link, &whole->transfer, whole->keys, rails);
    for (unsigned rail = 1; rail < FR_MAX_RAILS; rail++) {
        if ((rails & UCS_BIT(rail)) &&
            !(whole->keys->known & UCS_BIT(whole->peer->paths[rail].peer_rail)))
            rails &= ~UCS_BIT(rail);
    }
    return rails | 1;
}

static unsigned least_loaded(const fr_ofi_striping *striping, unsigned rails)
{
    unsigned best = (unsigned)__builtin_ctz(rails);
    for (unsigned rail = best + 1; rail < FR_MAX_RAILS; rail++) {
        if ((rails & UCS_BIT(rail)) && striping->load[rail] < striping->load[best])
            best = rail;
    }
    return best;
}

/* Pieces shrink towards the end, so that a fast card does not wait long for a slow one's last. */
static size_t piece_size(const stripe *whole)
{
    size_t part = (whole->transfer.length - whole->dealt) / PIECES_OF_THE_REST;
    size_t size = fr_max(part - part % SHORTEST_PIECE, SHORTEST_PIECE);
    return fr_min(size, fr_min(LONGEST_PIECE, whole->ofi->traits->longest_copy));
}

static void deal(stripe *whole)
{
    const fr_ofi_striping *striping = &whole->link->striping;
    size_t length = whole->transfer.length;
    for (unsigned rails = find_rails(whole); rails && whole->dealt < length && !whole->failed;) {
        unsigned rail = least_loaded(striping, rails);
        size_t size = piece_size(whole);
        if (striping->load[rail] >= PIECES_PER_RAIL * size)
            return;
        piece *part = create_piece(whole, fr_min(size, length - whole->dealt));
        if (!part)
            return;
        if (post(part, rail)) {
            whole->dealt += part->length;
        } else {
            free(part);
            rails &= ~UCS_BIT(rail);
        }
    }
}

static bool has_more_to_deal(const stripe *whole)
{
    return !whole->failed && whole->dealt < whole->transfer.length;
}

/* Puts it on the list that it now belongs to, if any. Returns whether it has pieces to post. */
static bool review(stripe *whole)
{
    fr_ofi_striping *striping = &whole->link->striping;
    if (has_more_to_deal(whole) || whole->unsealed || !fr_list_empty(&whole->lost)) {
        if (!fr_list_linked(&whole->node))
            fr_list_insert_after(&striping->waiting, &whole->node);
        return true;
    }
    fr_list_detach(&whole->node);
    if (!whole->posted) {
        fr_list_append(&striping->finished, &whole->node);
        fr_ofi_schedule(whole->link);
    }
    return false;
}

/* It looks some way ahead, so that the keys of later stripes have come when their turn does. */
static void advance(fr_ofi_link *link)
{
    if (fr_list_empty(&link->striping.waiting) || fr_ofi_is_ending(link))
        return;
    bool holds_messages = link->striping.messages && !fr_ofi_may_use_grants(link);
    unsigned passed = 0;
    fr_list_each_safe (at, &link->striping.waiting) {
        stripe *whole = fr_container_of(at, stripe, node);
        if (fr_ofi_is_ending(link) || passed == FR_OFI_MOST_QUESTIONS)
            return;
        if (holds_messages && !whole->transfer.rkey)
            continue;
        redo_lost_pieces(whole);
        if (has_more_to_deal(whole))
            deal(whole);
        if (!has_more_to_deal(whole))
            seal(whole);
        passed += review(whole);
    }
}

/* Starting and finishing */

/* On a further rail even a message's piece is an access, and one that may have to be taken back. */
static bool provider_allows(const fr_ofi *ofi, bool is_get)
{
    return is_get ? !ofi->access_traits.keeps_gets : !ofi->access_traits.no_puts;
}

/* An access counts together with those that are under way. */
static bool is_long(const fr_ofi_link *link, const fr_transfer *transfer)
{
    if (!transfer->rkey)
        return transfer->length >= STRIPE_FROM;
    return transfer->length >= SHORTEST_ACCESS &&
           (link->striping.accesses ||
            transfer->length + link->peer->inlet.bytes_posted >= STRIPE_FROM);
}

bool fr_ofi_should_stripe(fr_ofi_link *link, const fr_transfer *transfer, bool is_get)
{
    const fr_ofi *ofi = link->ofi;
    if (ofi->rail_count == 1 || !is_long(link, transfer) || !provider_allows(ofi, is_get) ||
        fr_ofi_is_ending(link))
        return false;
    unsigned limit = rail_limit(ofi, transfer);
    bool may_have_path =
        fr_ofi_find_paths(link, limit) || (link->striping.asked & (UCS_BIT(limit) - 1));
    return may_have_path && (!transfer->rkey || fr_ofi_keys_of(transfer->rkey));
}

fr_transfer_result fr_ofi_start_stripe(fr_ofi_link *link, fr_transfer *transfer,
                                       fr_fabric_place there, bool is_get)
{
    fr_ofi *ofi = link->ofi;
    stripe *whole = calloc(1, sizeof *whole + ofi->rail_count * sizeof *whole->here);
    if (!whole)
        return FR_TRANSFER_REFUSED;
    *whole = (stripe){{release},
                      ofi,
                      link,
                      link->peer,
                      *transfer,
                      there,
                      transfer->rkey ? transfer->rkey->card.rails : &whole->own_keys,
                      .is_get = is_get};
    if (!register_on(whole, 0)) {
        free(whole);
        return FR_TRANSFER_REFUSED;
    }
    fr_debug("the fabric %s %zu bytes, in pieces", is_get ? "reads" : "writes", transfer->length);
    link->peer->links++;
    ++*(transfer->rkey ? &link->striping.accesses : &link->striping.messages);
    fr_list_init(&whole->lost);
    fr_list_append(&link->striping.waiting, &whole->node);
    transfer->registration = &whole->base;
    advance(link);
    return FR_TRANSFER_STARTED;
}

void fr_ofi_piece_ended(fr_ofi_work *work, int error)
{
    piece *part = fr_container_of(work, piece, work);
    stripe *whole = part->whole;
    fr_ofi_link *link = whole->link;
    whole->posted--;
    if (part->rail)
        fr_ofi_path_completed(whole->ofi, whole->peer, link, part->rail, error);
    else if (error && link)
        fail(whole, error);
    if (link) {
        link->lent -= link->lent != 0; /* the link may have given up waiting */
        link->striping.load[part->rail] -= (uint32_t)part->length;
    }
    if (error && part->rail) {
        fr_list_move(&whole->lost, &work->node);
    } else {
        fr_list_remove(&work->node);
        free(part);
    }
    if (link) {
        review(whole);
        fr_ofi_schedule(link);
    } else if (!whole->posted) {
        free_stripe(whole);
    }
}

unsigned fr_ofi_service_stripes(fr_ofi_link *link)
{
    advance(link);
    unsigned count = 0;
    for (; !link->withdrawn && !fr_list_empty(&link->striping.finished); count++) {
        stripe *whole = fr_list_pop(&link->striping.finished, stripe, node);
        if (whole->transfer.rkey)
            link->link.events->accessed(link->link.owner, whole->transfer.context, !whole->failed);
        else if (!whole->failed)
            link->link.events->copied(link->link.owner, whole->transfer.context);
    }
    return count;
}
