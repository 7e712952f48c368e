/* Long transfers on the mock's hardware, whose ways differ from those of a provider on sockets. */
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "mock_rdma.h"
#include "resets.h"
#include "sandbox.h"
#include "surroundings.h"
#include "topology.h"
#include "window.h"

#include <fcntl.h>
#include <netinet/in.h>

#define CONTROL_PORTS "7000-7009"
#define ON_MOCK                                                                             \
    BY_HAND, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA,                                 \
             .settings = {"UCX_TLS=ofi", "FERRULE_OFI_STRICT=y", "FI_PROVIDER=tcp;ofi_rxm", \
                          "UCX_TCP_PORT_RANGE=" CONTROL_PORTS}

#define LONG (8 * MIB)

static void connect_roles(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    flush_endpoint(me);
    barrier(me);
}

static void pass_message(role *me)
{
    if (me->rank == SENDER)
        send_message(me, LONG, TAG);
    else
        expect_message(me, LONG, TAG);
}

static void part(role *me)
{
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

/* The control connection */

/* Ferrule's own descriptors are close-on-exec, which tells them from the provider's. */
static void break_control_connections(bool by_reset)
{
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_storage peer = {0};
        if (fcntl(fd, F_GETFD) == FD_CLOEXEC &&
            getpeername(fd, (void *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            (peer.ss_family == AF_INET || peer.ss_family == AF_INET6))
            check(by_reset ? reset_socket(fd) : shutdown(fd, SHUT_RD) == 0);
    }
}

/* The sender finds the grant and the fault at once, and the receiver is idle for a while. */
static void pass_message_through_fault(role *me, bool by_reset)
{
    transfer moving = {0};
    if (me->rank == SENDER)
        moving = start_send(me->ep, LONG, TAG);
    else
        await_arrival(me, TAG);
    progress_for(me, 0.1); /* a quiet socket is read only after the fabric */
    barrier(me);
    idle_barrier(me);
    if (me->rank == RECEIVER) {
        moving = post_receive(me->worker, LONG, TAG, EXACT);
        settle(me);
    }
    idle_barrier(me);
    unsigned writes = mock_rdma.writes;
    if (me->rank == SENDER) {
        break_control_connections(by_reset);
        progress_for(me, 0.02);
    }
    writes = mock_rdma.writes - writes;
    idle_barrier(me);
    if (me->rank == SENDER)
        finish_send(me, moving);
    else
        finish_receive(me, moving, LONG, TAG);
    check_equal(writes, 0);
}

/* An end of the stream is final on a link's first connection, so the reset comes first. */
TEST(a_grant_is_used_only_once_the_control_connection_has_resumed, ON_MOCK)
{
    if (!can_reset_sockets())
        skip_test("this needs to reset sockets");
    connect_roles(me);
    pass_message_through_fault(me, true);
    pass_message_through_fault(me, false);
    part(me);
    shut_down(me);
    take_output();
}

/* Two cards */

static void connect_with_two_cards(role *me, const char *mask)
{
    MAKE_UP_HOST(me, {0}, {0});
    mock.mask = mask;
    connect_roles(me);
}

TEST(a_second_card_of_efa_shares_messages, ON_MOCK)
{
    connect_with_two_cards(me, "efa;");
    while (!agree(me, mock_rdma.further.writes > 16))
        pass_message(me);
    check_equal(mock_rdma.further.reads, me->rank == SENDER);
    part(me);
}

/* From libfabric 1.22, EFA keeps an access until the peer's card has answered, which may be never.
 */
TEST(one_that_takes_work_and_never_ends_it_holds_nothing_up, ON_MOCK)
{
    connect_with_two_cards(me, "efa;");
    mock_rdma.further.loses_all = true;
    while (!agree(me, mock_rdma.further.reads))
        pass_message(me);
    pass_message(me);
    check_equal(mock_rdma.further.writes, 0);
    part(me);
}

TEST(a_read_follows_the_writes_of_a_second_card_of_verbs, ON_MOCK)
{
    connect_with_two_cards(me, "verbs;");
    while (!agree(me, mock_rdma.further.writes > 16)) {
        pass_message(me);
        check(!mock_rdma.further.last_was_write);
    }
    part(me);
}

/* A target that is computing answers nothing over the control connection either. */
TEST(a_put_outlives_a_second_card_without_its_targets_answer, ON_MOCK)
{
    connect_with_two_cards(me, "verbs;");
    window shared = open_window(me, USER_MEMORY, LONG);
    if (me->rank == ORIGIN) {
        while (!mock_rdma.further.writes)
            await(me, start_put(me, &shared, 0, shared.local, LONG));
        shell("nft 'add table inet wall; "
              "add chain inet wall in { type filter hook input priority 0; }; "
              "add rule inet wall in tcp dport " CONTROL_PORTS " drop'");
        mock_rdma.further.spoils_next_key = true;
        await(me, start_put(me, &shared, 0, pattern(LONG, 1), LONG));
        check(!mock_rdma.further.spoils_next_key);
        shell("nft delete table inet wall");
    }
    barrier(me);
    if (me->rank == TARGET)
        check_pattern(shared.local, LONG, 1);
    close_window(me, &shared);
    part(me);
}
