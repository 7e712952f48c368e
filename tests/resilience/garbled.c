/* Cut and garbled addresses and keys give an error and one line, and do no harm. */
#include "formats.h"
#include "measure.h"
#include "messages.h"
#include "window.h"

#include <string.h>

#define GARBLING .apart = true, .features = UCP_FEATURE_TAG | REMOTE_MEMORY

typedef ucs_status_t reader(role *me, const void *bytes);

static ucs_status_t read_address(role *me, const void *bytes)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = bytes};
    ucp_ep_h ep;
    return ucp_ep_create(me->worker, &params, &ep);
}

static ucs_status_t query_address(role *me, const void *bytes)
{
    (void)me;
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    return ucp_worker_address_query((ucp_address_t *)bytes, &attr);
}

static ucs_status_t read_key(role *me, const void *bytes)
{
    ucp_rkey_h key;
    return ucp_ep_rkey_unpack(me->ep, bytes, &key);
}

static void expect_error(role *me, reader *read, const void *bytes, const char *subject)
{
    check(UCS_STATUS_IS_ERR(read(me, bytes)));
    take_line(subject);
}

/* Neither comes with its length, so a cut one is followed by whatever its buffer held. */
static void garble(role *me, reader *read, const void *original, size_t length, const char *subject)
{
    unsigned char *copy = guarded(length);
    for (size_t bit = 0; bit < 8 * length; bit++) {
        note("bit %zu flipped", bit);
        memcpy(copy, original, length);
        copy[bit / 8] ^= (unsigned char)(1 << bit % 8);
        expect_error(me, read, copy, subject);
    }
    for (size_t kept = 0; kept < length; kept++) {
        for (int filler = 0; filler < 3; filler++) {
            note("cut to %zu bytes, with filler %d", kept, filler);
            if (filler == 2)
                fill_pattern(copy, length, kept);
            else
                memset(copy, filler ? 0xff : 0, length);
            if (memcmp(memcpy(copy, original, kept), original, length) != 0)
                expect_error(me, read, copy, subject);
        }
    }
    send_message(me, SMALL, TAG);
    expect_message(me, SMALL, TAG);
}

TEST(addresses, GARBLING)
{
    void *address = me->addresses[me->peer];
    garble(me, read_address, address, address_length(address), "address");
    garble(me, query_address, address, address_length(address), "address");
}

TEST(keys, GARBLING)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, KIB);
        garble(me, read_key, shared.packed_rkey, shared.packed_length, "key");
        close_window(me, &shared);
    }
}

TEST(one_is_given_for_the_other, GARBLING)
{
    window shared = open_window(me, USER_MEMORY, KIB);
    expect_error(me, read_address, shared.packed_rkey, "address");
    expect_error(me, read_key, me->addresses[me->peer], "key");
    close_window(me, &shared);
}

TEST(null_pointers_and_short_rubbish, GARBLING)
{
    expect_error(me, read_address, NULL, "null");
    expect_error(me, read_key, NULL, "null");
    expect_error(me, read_address, guarded(sizeof(uint32_t)), "address");
    expect_error(me, read_key, guarded(sizeof(uint32_t)), "key");
}

TEST(from_another_wire_version, GARBLING)
{
    size_t length = address_length(me->addresses[me->peer]);
    fr_address_header *address = memcpy(scratch(length), me->addresses[me->peer], length);
    address->version = 77;
    fr_address_seal(address);
    expect_error(me, read_address, address, "wire version 77");

    window shared = open_window(me, USER_MEMORY, KIB);
    fr_packed_rkey key;
    memcpy(&key, shared.packed_rkey, sizeof key);
    key.version = 77;
    seal_key(&key);
    expect_error(me, read_key, &key, "release");
    close_window(me, &shared);
}
