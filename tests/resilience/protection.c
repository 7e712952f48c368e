/* Accesses that a key does not allow: the initiator sees an error, and no memory changes. */
#include "formats.h"
#include "measure.h"
#include "messages.h"
#include "window.h"

#include <stdlib.h>
#include <string.h>

#define PROTECTED \
    .apart = true, .features = UCP_FEATURE_TAG | REMOTE_MEMORY, .settings = {"UCX_RNDV_THRESH=32K"}
#define SIZE (64 * KIB)
#define LOCAL (UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE)
#define READ UCP_MEM_MAP_PROT_REMOTE_READ
#define WRITE UCP_MEM_MAP_PROT_REMOTE_WRITE

typedef enum {
    PUT,
    GET,
    ADD,
    FETCH_AND_ADD,
    ACCESSES
} access_kind;

/* User memory lies in the middle of this, so that a stray access lands where it is noticed. */
static _Alignas(uint64_t) char surroundings[3 * SIZE];

static window open_region(role *me, memory_kind kind, unsigned prot)
{
    memset(surroundings, UNTOUCHED, sizeof surroundings);
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = kind == ALLOCATED ? NULL : surroundings + SIZE,
        .length = SIZE,
        .flags = kind == ALLOCATED ? UCP_MEM_MAP_ALLOCATE : 0,
        .prot = LOCAL | prot,
    };
    ucp_mem_h handle;
    check_ok(ucp_mem_map(me->context, &params, &handle));
    return share_memory(me, handle);
}

static void close_untouched(role *me, window *shared)
{
    barrier(me);
    check_untouched(shared->local, SIZE);
    check_untouched(surroundings, sizeof surroundings);
    close_window(me, shared);
}

static ucs_status_ptr_t start_access(role *me, access_kind kind, ucp_rkey_h key, uint64_t address,
                                     void *buffer, size_t length)
{
    static const uint64_t one = 1;
    if (kind == PUT)
        return ucp_put_nbx(me->ep, buffer, length, address, key, &no_options);
    if (kind == GET)
        return ucp_get_nbx(me->ep, buffer, length, address, key, &no_options);
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                        (kind == FETCH_AND_ADD ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
        .datatype = ucp_dt_make_contig(sizeof one),
        .reply_buffer = buffer,
    };
    return ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, address, key, &param);
}

/* A put or an add is over before the target has seen it, so its refusal may come with the flush. */
static void expect_refusal(role *me, access_kind kind, ucp_rkey_h key, uint64_t address,
                           size_t length)
{
    note("access %d to %zu bytes at %#lx", kind, length, (unsigned long)address);
    char *buffer = scratch(length);
    ucs_status_t status = finish(me, start_access(me, kind, key, address, buffer, length));
    ucs_status_t flushed = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
    check(status != UCS_OK || (flushed != UCS_OK && (kind == PUT || kind == ADD)));
    check_contains(take_output(), "Ferrule ERROR");
}

static void expect_all_refused(role *me, ucp_rkey_h key, uint64_t address)
{
    for (access_kind kind = 0; kind < ACCESSES; kind++)
        expect_refusal(me, kind, key, address, sizeof(uint64_t));
    for (access_kind kind = PUT; kind <= GET; kind++)
        expect_refusal(me, kind, key, address, SIZE);
}

static void expect_outside_refused(role *me, ucp_rkey_h key, uint64_t start)
{
    expect_all_refused(me, key, start - 8);
    expect_all_refused(me, key, start + SIZE);
    expect_all_refused(me, key, 0);
    expect_all_refused(me, key, UINT64_MAX - 7);
    for (access_kind kind = PUT; kind <= GET; kind++) {
        expect_refusal(me, kind, key, start - 1, 2);
        expect_refusal(me, kind, key, start + SIZE - 1, 2);
        expect_refusal(me, kind, key, start, SIZE + 1);
        expect_refusal(me, kind, key, start, LARGE);
        expect_refusal(me, kind, key, UINT64_MAX - 7, 16);
    }
}

/* A refusal is about one access, and leaves the endpoint as it was. */
static void check_still_readable(role *me, const window *shared)
{
    char *copy = scratch(SIZE);
    await(me, start_get(me, shared, 0, copy, SIZE));
    flush_endpoint(me);
    check_untouched(copy, SIZE);
}

TEST(outside_the_region, PROTECTED)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_region(me, kind, READ | WRITE);
        expect_outside_refused(me, shared.rkey, shared.remote);
        check_still_readable(me, &shared);
        close_untouched(me, &shared);
    }
}

static void expect_protection(role *me, ucp_rkey_h key, uint64_t address, unsigned prot)
{
    static const unsigned needs[ACCESSES] = {WRITE, READ, WRITE, READ | WRITE};
    for (access_kind kind = 0; kind < ACCESSES; kind++)
        if (needs[kind] & ~prot)
            expect_refusal(me, kind, key, address, sizeof(uint64_t));
    for (access_kind kind = PUT; kind <= GET; kind++)
        if (needs[kind] & ~prot)
            expect_refusal(me, kind, key, address, SIZE);
}

static const unsigned partial_protections[] = {0, READ, WRITE};

TEST(against_its_protection, PROTECTED)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        for (size_t i = 0; i < LENGTH(partial_protections); i++) {
            window shared = open_region(me, kind, partial_protections[i]);
            expect_protection(me, shared.rkey, shared.remote, partial_protections[i]);
            close_untouched(me, &shared);
        }
    }
}

static ucp_rkey_h unpack(role *me, const void *packed)
{
    ucp_rkey_h key;
    check_ok(ucp_ep_rkey_unpack(me->ep, packed, &key));
    return key;
}

/* The successor is likely to have the old region's address, identifier and descriptor. */
TEST(with_a_stale_key, PROTECTED)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window old = open_region(me, kind, READ | WRITE);
        check_still_readable(me, &old);
        barrier(me);
        check_ok(ucp_mem_unmap(me->context, old.handle));
        barrier(me);
        expect_all_refused(me, old.rkey, old.remote);
        barrier(me);
        check_untouched(surroundings, sizeof surroundings);

        window successor = open_region(me, kind, READ | WRITE);
        ucp_rkey_h unpacked_late = unpack(me, old.packed_rkey);
        expect_all_refused(me, old.rkey, old.remote);
        expect_all_refused(me, unpacked_late, old.remote);
        ucp_rkey_destroy(unpacked_late);
        ucp_rkey_destroy(old.rkey);
        check_still_readable(me, &successor);
        close_untouched(me, &successor);
    }
}

/* The origin is using the key as the region goes, and learns of that within microseconds. */
TEST(with_a_key_that_has_only_just_gone_stale, PROTECTED, .shared_memory = true)
{
    window news = open_window(me, ALLOCATED, sizeof(uint64_t));
    for (uint64_t round = 0; round < 40; round++) {
        access_kind kind = round % 2 ? PUT : GET;
        window old = open_region(me, USER_MEMORY, READ | WRITE);
        if (me->rank == TARGET) {
            hear_value(me, ORIGIN);
            check_ok(ucp_mem_unmap(me->context, old.handle));
            *(_Atomic uint64_t *)news.local = round;
        } else {
            uint64_t word = 0, gone = ~round;
            await(me, start_access(me, kind, old.rkey, old.remote, &word, sizeof word));
            for (tell_value(me, TARGET, round); gone != round;) {
                finish(me, start_access(me, kind, old.rkey, old.remote, &word, sizeof word));
                finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
                await(me, start_get(me, &news, 0, &gone, sizeof gone));
            }
            expect_refusal(me, kind, old.rkey, old.remote, sizeof word);
            check_ok(ucp_mem_unmap(me->context, old.handle));
        }
        barrier(me);
        ucp_rkey_destroy(old.rkey);
    }
    close_window(me, &news);
}

TEST(with_the_key_of_another_worker, PROTECTED)
{
    window shared = open_region(me, USER_MEMORY, READ | WRITE);
    void *own;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, shared.handle, &own, &length));
    ucp_rkey_h key = unpack(me, own);
    ucp_rkey_buffer_release(own);
    expect_all_refused(me, key, shared.remote);
    ucp_rkey_destroy(key);
    close_untouched(me, &shared);
}

/* Keys that are edited and then sealed again pass the initiator's checks. */

static fr_packed_rkey contents_of(const window *shared)
{
    fr_packed_rkey contents;
    check_equal(shared->packed_length, sizeof contents);
    memcpy(&contents, shared->packed_rkey, sizeof contents);
    check_equal(contents.address, shared->remote);
    return contents;
}

static ucp_rkey_h forge(role *me, fr_packed_rkey contents)
{
    seal_key(&contents);
    return unpack(me, &contents);
}

TEST(with_a_guessed_token, PROTECTED)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_region(me, kind, READ | WRITE);
        fr_packed_rkey contents = contents_of(&shared);
        contents.token ^= 2;
        ucp_rkey_h key = forge(me, contents);
        expect_all_refused(me, key, shared.remote);
        ucp_rkey_destroy(key);
        close_untouched(me, &shared);
    }
}

/* Only what arrives as a message is checked by the target. So: no copies, and user memory. */
static void forbid_direct_access(role *me)
{
    if (me->variant->shares_memory && !me->variant->forbids_copies)
        setenv("UCX_TLS", "posix", 1);
}

TEST(with_a_widened_key, PROTECTED, .setup = forbid_direct_access)
{
    window shared = open_region(me, USER_MEMORY, READ | WRITE);
    fr_packed_rkey contents = contents_of(&shared);
    contents.address = 0;
    contents.length = UINT64_MAX;
    ucp_rkey_h key = forge(me, contents);
    expect_outside_refused(me, key, shared.remote);
    ucp_rkey_destroy(key);
    check_still_readable(me, &shared);
    close_untouched(me, &shared);
}

TEST(with_a_key_that_claims_more_rights, PROTECTED, .setup = forbid_direct_access)
{
    for (size_t i = 0; i < LENGTH(partial_protections); i++) {
        window shared = open_region(me, USER_MEMORY, partial_protections[i]);
        fr_packed_rkey contents = contents_of(&shared);
        contents.prot |= READ | WRITE;
        ucp_rkey_h key = forge(me, contents);
        expect_protection(me, key, shared.remote, partial_protections[i]);
        ucp_rkey_destroy(key);
        close_untouched(me, &shared);
    }
}

TEST(with_a_key_for_no_region, PROTECTED, .setup = forbid_direct_access)
{
    window shared = open_region(me, USER_MEMORY, READ | WRITE);
    fr_packed_rkey contents = contents_of(&shared);
    const uint64_t regions[] = {0, contents.region + 1, contents.region ^ 1ULL << 40, UINT64_MAX};
    for (size_t i = 0; i < LENGTH(regions); i++) {
        contents.region = regions[i];
        ucp_rkey_h key = forge(me, contents);
        expect_all_refused(me, key, shared.remote);
        ucp_rkey_destroy(key);
    }
    close_untouched(me, &shared);
}

TEST(a_refusal_reaches_a_flush_of_the_worker, PROTECTED, .setup = forbid_direct_access)
{
    window shared = open_region(me, USER_MEMORY, READ);
    fr_packed_rkey contents = contents_of(&shared);
    contents.prot |= WRITE;
    ucp_rkey_h key = forge(me, contents);
    abandon(ucp_put_nbx(me->ep, "", 1, shared.remote, key, &no_options));
    send_message(me, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    check(finish(me, ucp_worker_flush_nbx(me->worker, &no_options)) != UCS_OK);
    take_line("Ferrule ERROR");
    ucp_rkey_destroy(key);
    close_untouched(me, &shared);
}
