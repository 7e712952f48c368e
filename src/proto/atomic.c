#include "proto/atomic.h"

#include "channel/region_reply.h"
#include "proto/batch.h"
#include "proto/rma_device.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type
#define DEFINE_APPLY(name, type)                                                       \
    static type name(const fr_atomic *atomic, _Atomic type *word)                      \
    {                                                                                  \
        type operand = (type)atomic->operand;                                          \
        switch (atomic->operation) {                                                   \
        case UCP_ATOMIC_OP_ADD:                                                        \
            return atomic_fetch_add(word, operand);                                    \
        case UCP_ATOMIC_OP_AND:                                                        \
            return atomic_fetch_and(word, operand);                                    \
        case UCP_ATOMIC_OP_OR:                                                         \
            return atomic_fetch_or(word, operand);                                     \
        case UCP_ATOMIC_OP_XOR:                                                        \
            return atomic_fetch_xor(word, operand);                                    \
        case UCP_ATOMIC_OP_SWAP:                                                       \
            return atomic_exchange(word, operand);                                     \
        default:                                                                       \
            atomic_compare_exchange_strong(word, &operand, (type)atomic->replacement); \
            return operand;                                                            \
        }                                                                              \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_APPLY(apply32, uint32_t)
DEFINE_APPLY(apply64, uint64_t)

uint64_t fr_atomic_apply(const fr_atomic *atomic, void *word)
{
    return atomic->size == sizeof(uint32_t) ? apply32(atomic, word) : apply64(atomic, word);
}

/* The initiator */

static ucs_status_t apply_mapped(const fr_rkey *key, uint64_t address, const fr_atomic *atomic,
                                 fr_cursor *reply)
{
    if (!fr_rkey_enter(key))
        return fr_rma_report_stale();
    uint64_t old = fr_atomic_apply(atomic, fr_rkey_pointer(key, address));
    if (!fr_rkey_leave(key))
        return fr_rma_report_stale();
    if (reply->layout == FR_DEVICE)
        fr_cursor_scatter(reply, &old, atomic->size); /* little-endian */
    else if (reply->length)
        fr_atomic_store(reply->base, old, atomic->size);
    return reply->status;
}

static bool is_held_by_fence(fr_channel *channel)
{
    const fr_flush_state *flush = &channel->flush;
    return flush->fenced &&
           !((flush->batched || flush->by_card) && !fr_flush_awaits_peer(flush) &&
             (!flush->batched || fr_batch_make_all(channel)) && fr_rma_device_wait(channel));
}

void fr_atomic_start(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                     const fr_atomic *atomic, bool now_or_never)
{
    bool fetches = request->data.length;
    if (!fr_rma_check(request, key, address, atomic->size, FR_WRITE | (fetches ? FR_READ : 0)))
        return;
    if (key->memory && !is_held_by_fence(channel)) {
        fr_request_complete(request, apply_mapped(key, address, atomic, &request->data));
        return;
    }

    if (fetches && !fr_request_assign_id(request))
        return;
    request->flags |= fetches ? FR_REQUEST_FETCH : 0;
    request->info.length = request->data.length;
    fr_wire_atomic head = {.type = FR_FRAME_ATOMIC,
                           .operation = (uint8_t)atomic->operation,
                           .size = (uint16_t)atomic->size,
                           .place = fr_rma_place(key, address),
                           .id = fetches ? request->id : 0,
                           .operand = atomic->operand,
                           .replacement = atomic->replacement};
    if (now_or_never) {
        bool sent = fr_channel_send_now(channel, &head, sizeof head, NULL, 0);
        if (sent)
            fr_flush_note_access(channel);
        fr_request_complete(request, sent ? UCS_OK : UCS_ERR_NO_RESOURCE);
        return;
    }
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    request->number = fr_flush_note_access(channel);
    if (fetches)
        fr_channel_ask(channel, request, FR_FRAME_DATA, FR_SEND_SOON);
    else /* few callers expect a request, and a link that gathers a burst would give them one */
        fr_channel_submit(channel, request, fr_request_finish,
                          channel->link->ops->write_ahead ? FR_SEND_NOW : FR_SEND_SOON);
}

/* The target */

/* Every atomic on a device's memory comes this way, so the lock orders them; but not a kernel's. */
static ucs_status_t apply_on_device(const fr_region *region, const fr_atomic *atomic, void *word,
                                    uint64_t *old)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } copy;
    fr_lock_acquire(&region->location.device->lock);
    ucs_status_t status = fr_memory_copy(&region->location, &copy, word, atomic->size);
    if (status == UCS_OK) {
        *old = fr_atomic_apply(atomic, &copy);
        if (fr_atomic_load(&copy, atomic->size) != *old)
            status = fr_memory_copy(&region->location, word, &copy, atomic->size);
    }
    fr_lock_release(&region->location.device->lock);
    return status;
}

fr_verdict fr_atomic_on_atomic(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_atomic *wire = frame->head;
    if ((wire->size != 4 && wire->size != 8) || wire->place.address % wire->size ||
        wire->operation >= UCP_ATOMIC_OP_LAST)
        return FR_MALFORMED;
    if (!fr_region_reply_preserve(channel, wire->place.address, wire->size))
        return FR_LATER;
    fr_region *region =
        fr_rma_admit(channel, &wire->place, wire->size, FR_WRITE | (wire->id ? FR_READ : 0));
    fr_atomic atomic = {wire->operation, wire->size, wire->operand, wire->replacement};
    struct {
        fr_wire_id head;
        uint64_t old;
    } reply = {{{.type = FR_FRAME_DATA}, wire->id}, 0};
    ucs_status_t status = region && fr_region_enter(region) ? UCS_OK : UCS_ERR_INVALID_ADDR;
    if (status == UCS_OK) {
        void *word = fr_rma_target(region, &wire->place);
        if (region->location.device)
            status = apply_on_device(region, &atomic, word, &reply.old);
        else
            reply.old = fr_atomic_apply(&atomic, word);
        fr_region_leave(region);
    }
    if (region)
        fr_region_drop(region);
    if (status != UCS_OK)
        fr_channel_post_fin(channel, wire->id, status);
    else if (wire->id)
        fr_channel_post(channel, &reply, sizeof reply.head + wire->size);
    return FR_TAKEN;
}
