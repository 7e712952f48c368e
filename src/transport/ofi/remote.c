#include "transport/ofi/remote.h"

#include <errno.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "base/log.h"
#include "transport/ofi/ofi.h"

struct fr_pin {
    fr_ofi_work work; /* a copy is in its link's `copies` until it has finished */
    fr_ofi *ofi;
    fr_fabric_pin pin;
    bool is_loan;
    bool writes;
    bool posted;
    bool wanted; /* until it is unpinned; an abandoned copy may be the provider's for longer */
    fr_remote_span rest;
    fr_fabric_place place;
    void *context;
};

static fr_pin *pin_at(fr_list *node)
{
    return fr_container_of(node, fr_pin, work.node);
}

bool fr_remote_accepts(const fr_link *base, fr_remote_span span)
{
    const fr_ofi_link *link = (const fr_ofi_link *)base;
    return base->caps.needs_registration && !base->connecting && !link->withdrawn && span.length &&
           (span.device == FR_HOST_MEMORY || link->ofi->traits->device_memory);
}

static fr_pin *create_pin(fr_link *base, fr_remote_span span, fr_pin_purpose purpose)
{
    if (!fr_remote_accepts(base, span))
        return NULL;
    fr_ofi_link *link = (fr_ofi_link *)base;
    fr_ofi *ofi = link->ofi;
    fr_pin *pin = malloc(sizeof *pin);
    if (!pin)
        return NULL;
    *pin = (fr_pin){.work = {.kind = FR_OFI_COPY, .link = link}, .ofi = ofi, .wanted = true};
    fr_list_init(&pin->work.node);
    int error = ofi->ops->pin(ofi->fabric, span.data, span.length, span.device, purpose, &pin->pin);
    if (!error)
        return pin;
    fr_debug("cannot register %zu bytes, which go in packets instead: %s", span.length,
             ofi->ops->error_text(error));
    free(pin);
    return NULL;
}

fr_pin *fr_remote_lend(fr_link *link, fr_remote_span span, bool peer_writes, fr_fabric_place *place)
{
    fr_pin *pin = create_pin(link, span, peer_writes ? FR_PIN_PEER_WRITES : FR_PIN_PEER_READS);
    if (pin) {
        pin->is_loan = true;
        pin->work.link->loans++;
        *place = pin->pin.place;
    }
    return pin;
}

static size_t next_length(const fr_pin *copy)
{
    return fr_min(copy->rest.length, copy->ofi->traits->longest_copy);
}

static void give_up(fr_pin *copy, int error)
{
    fr_list_detach(&copy->work.node);
    fr_ofi_fail(copy->work.link, UCS_ERR_CONNECTION_RESET, "the fabric has failed: %s",
                copy->ofi->ops->error_text(error));
}

static void post_copy(fr_pin *copy)
{
    fr_ofi *ofi = copy->ofi;
    fr_ofi_link *link = copy->work.link;
    if (link->withdrawn || link->status != UCS_OK) {
        fr_list_detach(&copy->work.node);
        return;
    }
    fr_fabric_operation piece = {link->peer->address, copy->rest.data, next_length(copy),
                                 &copy->pin, &copy->work.context};
    int error = (copy->writes ? ofi->ops->write : ofi->ops->read)(ofi->fabric, &piece, copy->place);
    copy->posted = !error;
    if (error == -EAGAIN)
        fr_ofi_retry_later(link);
    else if (error)
        give_up(copy, error);
}

fr_pin *fr_remote_copy(fr_link *link, fr_remote_span span, bool writes, fr_fabric_place place,
                       void *context)
{
    fr_pin *copy = create_pin(link, span, writes ? FR_PIN_COPY_SOURCE : FR_PIN_COPY_TARGET);
    if (!copy)
        return NULL;
    fr_debug("the fabric %s %zu bytes", writes ? "writes" : "reads", span.length);
    copy->writes = writes;
    copy->rest = span;
    copy->place = place;
    copy->context = context;
    fr_list_append(&copy->work.link->copies, &copy->work.node);
    /* This process may have been away for so long that the peer has taken its memory back. */
    if (link->ops->peer_has_gone(link))
        fr_list_detach(&copy->work.node);
    else
        post_copy(copy);
    return copy;
}

void fr_ofi_attend_copies(fr_ofi_link *link)
{
    fr_list_each_safe (at, &link->copies) {
        if (!pin_at(at)->posted)
            post_copy(pin_at(at));
    }
}

void fr_ofi_free_copy(fr_ofi *ofi, fr_ofi_work *work)
{
    fr_pin *pin = fr_container_of(work, fr_pin, work);
    fr_list_detach(&work->node);
    ofi->ops->unpin(ofi->fabric, &pin->pin);
    free(pin);
}

void fr_ofi_copied(fr_ofi *ofi, fr_ofi_work *work, int error)
{
    fr_pin *copy = fr_container_of(work, fr_pin, work);
    fr_ofi_link *link = work->link;
    copy->posted = false;
    if (!link) {
        if (!copy->wanted)
            fr_ofi_free_copy(ofi, work);
        return;
    }
    if (link->withdrawn || link->status != UCS_OK)
        fr_ofi_stir(link);
    size_t length = next_length(copy);
    if (error) {
        give_up(copy, error);
    } else if (length < copy->rest.length) {
        copy->rest.data = (char *)copy->rest.data + length;
        copy->rest.length -= length;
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
        pin_at(link->copies.next)->work.link = NULL;
        fr_list_move(&link->ofi->abandoned, link->copies.next);
    }
}

void fr_remote_unpin(fr_pin *pin)
{
    pin->wanted = false;
    if (pin->is_loan)
        pin->work.link->loans--;
    if (!pin->posted)
        fr_ofi_free_copy(pin->ofi, &pin->work);
}

void fr_remote_withdraw(fr_link *link)
{
    if (link->caps.needs_registration)
        fr_ofi_withdraw((fr_ofi_link *)link);
}

bool fr_remote_in_use(fr_link *base)
{
    const fr_ofi_link *link = (fr_ofi_link *)base;
    return base->caps.needs_registration && !link->ofi->stopped &&
           (!fr_list_empty(&link->copies) || (link->loans && !fr_ofi_peer_is_still(link)));
}
