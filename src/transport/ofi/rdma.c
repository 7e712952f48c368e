/*
 * Long messages, by the fabric's own writes. Each end registers its buffer for one.
 *
 * Neither a provider nor a peer can be stopped in mid-copy. So registered memory may be handed back
 * only when its copy has finished, or when a withdrawn link's `is_copying` has become false.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "transport/ofi/ofi.h"

typedef struct {
    fr_registration base;
    fr_ofi_work work; /* in its link's `grants`; or in its `copies` until it has finished */
    fr_ofi *ofi;
    fr_fabric_mr mr;
    fr_fabric_mr *further; /* null, or a grant's registration with each further rail */
    const fr_location *device;
    bool posted;
    bool wanted; /* not yet released; the provider may keep an abandoned copy for longer */
    char *data;  /* what is left to copy */
    size_t length;
    fr_fabric_place place;
    void *context;
} registration;

static registration *copy_at(fr_list *node)
{
    return fr_container_of(node, registration, work.node);
}

/* If the link has ended first, pieces that the peer has given up may still be on their way. */
static void release_further(registration *grant)
{
    fr_ofi *ofi = grant->ofi;
    for (unsigned rail = 1; rail < ofi->rail_count; rail++) {
        if (!grant->further[rail].handle)
            continue;
        if (grant->work.link->withdrawn && !ofi->stopped)
            ofi->ops->close_inlet(ofi->rails[rail].fabric);
        ofi->ops->deregister_mr(ofi->rails[rail].fabric, &grant->further[rail]);
    }
    free(grant->further);
}

static void release(fr_registration *base)
{
    registration *reg = (registration *)base;
    reg->wanted = false;
    if (reg->further)
        release_further(reg);
    if (!reg->posted)
        fr_ofi_free_copy(&reg->work);
}

static registration *register_buffer(fr_ofi_link *link, const fr_transfer *local, unsigned purpose)
{
    fr_ofi *ofi = link->ofi;
    registration *reg = link->withdrawn || !local->length ? NULL : malloc(sizeof *reg);
    if (!reg)
        return NULL;
    *reg = (registration){.base.release = release,
                          .work = {.kind = FR_OFI_COPY, .link = link},
                          .ofi = ofi,
                          .wanted = true,
                          .data = local->data,
                          .length = local->length,
                          .context = local->context};
    fr_list_init(&reg->work.node);
    reg->device = local->device ? fr_cursor_device(local->device) : NULL;
    if (fr_ofi_register(ofi, 0, reg->data, reg->length, reg->device, purpose, &reg->mr))
        return reg;
    free(reg);
    return NULL;
}

fr_registration *fr_ofi_grant(fr_link *base, const fr_transfer *local, fr_grant *grant)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    registration *reg = register_buffer(link, local, FR_MR_PEER_WRITES);
    if (!reg)
        return NULL;
    fr_list_append(&link->grants, &reg->work.node);
    *grant = (fr_grant){.address = reg->mr.place.address, .key = reg->mr.place.key};
    return &reg->base;
}

static registration *find_grant(fr_ofi_link *link, const fr_ofi_subject *subject)
{
    fr_list_each (at, &link->grants) {
        registration *grant = copy_at(at);
        if (grant->mr.place.address == subject->name && grant->mr.place.key == subject->proof &&
            grant->length == subject->length)
            return grant;
    }
    return NULL;
}

bool fr_ofi_extend_grant(fr_ofi_link *link, const fr_ofi_subject *subject, unsigned rail,
                         fr_fabric_place *place)
{
    fr_ofi *ofi = link->ofi;
    registration *grant = find_grant(link, subject);
    if (!grant ||
        (!grant->further && !(grant->further = calloc(ofi->rail_count, sizeof *grant->further))))
        return false;
    fr_fabric_mr *mr = &grant->further[rail];
    if (!mr->handle && !fr_ofi_register(ofi, rail, grant->data, grant->length, grant->device,
                                        FR_MR_PEER_WRITES, mr))
        return false;
    *place = mr->place;
    return true;
}

static size_t next_length(const registration *copy)
{
    return fr_min(copy->length, copy->ofi->traits->longest_copy);
}

static void give_up(registration *copy, int error)
{
    fr_list_detach(&copy->work.node);
    fr_ofi_fail(copy->work.link, UCS_ERR_CONNECTION_RESET, "the fabric has failed: %s",
                copy->ofi->ops->error_text(error));
}

static void post_copy(registration *copy)
{
    fr_ofi *ofi = copy->ofi;
    fr_ofi_link *link = copy->work.link;
    if (fr_ofi_is_ending(link)) {
        fr_list_detach(&copy->work.node);
        return;
    }
    if (!fr_ofi_may_use_grants(link))
        return;
    fr_fabric_operation piece = {link->peer->address, copy->data, next_length(copy), &copy->mr,
                                 &copy->work.context};
    int error = ofi->ops->write(ofi->fabric, &piece, copy->place);
    copy->posted = !error;
    if (error == -EAGAIN)
        fr_ofi_retry_later(link);
    else if (error)
        give_up(copy, error);
}

fr_transfer_result fr_ofi_put(fr_link *base, fr_transfer *transfer)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    fr_fabric_place there = {transfer->address, transfer->grant->key};
    if (fr_ofi_should_stripe(link, transfer, false))
        return fr_ofi_start_stripe(link, transfer, there, false);
    registration *copy = register_buffer(link, transfer, FR_MR_COPY_SOURCE);
    if (!copy)
        return FR_TRANSFER_REFUSED;
    fr_debug("the fabric writes %zu bytes", copy->length);
    copy->place = there;
    fr_list_append(&link->copies, &copy->work.node);
    post_copy(copy);
    transfer->registration = &copy->base;
    return FR_TRANSFER_STARTED;
}

void fr_ofi_service_copies(fr_ofi_link *link)
{
    fr_list_each_safe (at, &link->copies) {
        if (!copy_at(at)->posted)
            post_copy(copy_at(at));
    }
}

void fr_ofi_free_copy(fr_ofi_work *work)
{
    registration *reg = fr_container_of(work, registration, work);
    fr_list_detach(&work->node);
    reg->ofi->ops->deregister_mr(reg->ofi->fabric, &reg->mr);
    free(reg);
}

void fr_ofi_copied(fr_ofi_work *work, int error)
{
    registration *copy = fr_container_of(work, registration, work);
    fr_ofi_link *link = work->link;
    copy->posted = false;
    if (!link) {
        if (!copy->wanted)
            fr_ofi_free_copy(work);
        return;
    }
    if (fr_ofi_is_ending(link))
        fr_ofi_schedule(link);
    size_t length = next_length(copy);
    if (error) {
        give_up(copy, error);
    } else if (length < copy->length) {
        copy->data += length;
        copy->length -= length;
        copy->place.address += length;
        post_copy(copy);
    } else {
        fr_list_detach(&work->node);
        if (!link->withdrawn)
            link->link.events->copied(link->link.owner, copy->context);
    }
}

void fr_ofi_abandon_copies(fr_ofi_link *link)
{
    while (!fr_list_empty(&link->copies)) {
        copy_at(link->copies.next)->work.link = NULL;
        fr_list_move(&link->ofi->abandoned, link->copies.next);
    }
}
