/* What Ferrule hands to a process that is not its peer: one still on UCX, or a mere listener. */
#include "formats.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "window.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALONE .apart = true, .unconnected = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA

static void hand_to_ucx(const char *kind, const void *bytes, size_t length)
{
#ifdef UCX_READER
    if (!try_shell("'%s' true 2>/dev/null", ISOLATE))
        skip_test("namespaces for UCX are not permitted here");
    int file = memfd_create(kind, 0);
    check(file >= 0 && write(file, bytes, length) == (ssize_t)length);
    shell("UCX_LOG_LEVEL=fatal '%s' '%s' %s /dev/fd/%d", ISOLATE, UCX_READER, kind, file);
    close(file);
#else
    (void)kind, (void)bytes, (void)length;
    skip_test("UCX itself is not installed");
#endif
}

TEST(ucx_refuses_an_address_and_lives, ALONE)
{
    const void *address = me->addresses[me->rank];
    if (me->rank == 0)
        hand_to_ucx("address", address, address_length(address));
}

TEST(ucx_refuses_a_key_and_lives, ALONE)
{
    ucp_mem_h handle = me->rank == 0 ? map_memory(me, NULL, MEDIUM, UCP_MEM_MAP_ALLOCATE)
                                     : map_memory(me, scratch(MEDIUM), MEDIUM, 0);
    void *packed;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &length));
    unsetenv("UCX_TLS"); /* UCX's TCP transport takes any key at all */
    hand_to_ucx("key", packed, length);
    ucp_rkey_buffer_release(packed);
    check_ok(ucp_mem_unmap(me->context, handle));
}

enum {
    RELAY = 2 /* stands between CLIENT and SERVER */
};

static int accept_client(role *me)
{
    ucs_sock_addr_t any = loopback_address(me, 0);
    struct sockaddr_storage bound;
    int door = socket(me->variant->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    check(door >= 0 && bind(door, any.addr, any.addrlen) == 0 && listen(door, 8) == 0);
    check(getsockname(door, (void *)&bound, &(socklen_t){sizeof bound}) == 0);
    tell_value(me, CLIENT, port_of(&bound));
    int fd = accept(door, NULL, NULL);
    check(fd >= 0);
    close(door);
    return fd;
}

/* Passes bytes both ways until either end hangs up, and keeps those from the client. */
static void relay(role *me, FILE *record)
{
    ucs_sock_addr_t server_address = loopback_address(me, (uint16_t)hear_value(me, SERVER));
    struct pollfd ends[] = {
        [CLIENT] = {accept_client(me), POLLIN, 0},
        [SERVER] = {socket(me->variant->family, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0}};
    check(connect(ends[SERVER].fd, server_address.addr, server_address.addrlen) == 0);
    for (;;) {
        char bytes[16 * KIB];
        check(poll(ends, LENGTH(ends), -1) > 0);
        int from = ends[CLIENT].revents ? CLIENT : SERVER;
        ssize_t got = recv(ends[from].fd, bytes, sizeof bytes, 0);
        if (got <= 0)
            break;
        if (from == CLIENT)
            fwrite(bytes, 1, (size_t)got, record);
        send(ends[!from].fd, bytes, (size_t)got, MSG_NOSIGNAL);
    }
    close(ends[CLIENT].fd);
    close(ends[SERVER].fd);
}

/* Whoever has a worker's id and its secret can send to it for as long as it lives. */
TEST(a_listener_never_sees_its_clients_secret, .ranks = 3, .apart = true, .unconnected = true,
     .peer_errors = true)
{
    if (me->rank == RELAY) {
        printout wire;
        relay(me, begin_printout(&wire));
        const char *bytes = end_printout(&wire);
        const fr_contact *client = contact_in(me->addresses[CLIENT]);
        check(memmem(bytes, wire.length, &client->who.id, sizeof client->who.id));
        check(!memmem(bytes, wire.length, &client->secret, sizeof client->secret));
        return;
    }
    if (me->rank == CLIENT) {
        me->ep = dial(me, (uint16_t)hear_value(me, RELAY), &me->failure);
    } else {
        server *listening = start_server(me);
        tell_value(me, RELAY, listening->port);
        me->ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
    }
    transfer sending = start_sync_send(me->ep, MEDIUM, TAG);
    expect_message(me, MEDIUM, TAG);
    finish_send(me, sending);
    check_transport(me->ep, me->variant->transport);
    tell_value(me, !me->rank, 0);
    hear_value(me, !me->rank);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
}
