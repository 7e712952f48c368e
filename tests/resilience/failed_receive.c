/* A receive that libfabric reports as failed holds no packet, whatever its buffer looks like. */
#include "measure.h"
#include "messages.h"
#include "spoiler.h"

#include <dlfcn.h>
#include <stdlib.h>

#define SPOILED \
    .apart = true, .peer_errors = true, .settings = {"FERRULE_MODULE_DIR=" SPOILER_FOLDER}

static spoiler_order *find_order(void)
{
    void *module = dlopen(SPOILER_FOLDER "/ferrule_ofi.so", RTLD_NOW | RTLD_NOLOAD);
    check(module);
    spoiler_order *order = dlsym(module, "spoiling");
    check(order);
    return order;
}

TEST(one_that_took_no_packet_costs_nothing, SPOILED)
{
    spoiler_order *order = find_order();
    for (int round = 0; round < 4; round++) {
        *order = SPOIL_EMPTY_RECEIVE;
        exchange_typical_messages(me);
        check_equal(*order, SPOIL_NOTHING);
    }
    barrier(me);
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
    check_equal(me->failure.calls, 0);
}

/* The library gives a slow provider ten seconds to bring the packet after all. */
TEST(one_that_took_a_packet_ends_the_link_and_delivers_nothing, SPOILED, .seconds = 60)
{
    const size_t size = 2 * KIB;
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == RECEIVER)
        *find_order() = SPOIL_FULL_RECEIVE;
    barrier(me);
    if (me->rank == SENDER) {
        transfer sending = start_sync_send(me->ep, size, TAG);
        check(finish(me, sending.request) != UCS_OK);
        free(sending.buffer);
        progress_until(me, me->failure.calls);
        take_line("lost the peer");
        return;
    }
    transfer receiving = post_receive(me->worker, size, TAG, EXACT);
    progress_until(me, me->failure.calls || !is_pending(receiving.request));
    cancel_receive(me, receiving);
    check_status(me->failure.status, UCS_ERR_IO_ERROR);
    take_line("the fabric has lost a packet");
}
