/*
 * Strangers at a worker's three doors: its TCP port, its Unix socket and a listener's port.
 *
 * The rank HOST owns the doors, VISITOR knocks on them with plain sockets, and FRIEND is a true
 * peer. All three are in a network namespace of the test's own.
 */
#include "formats.h"
#include "measure.h"
#include "messages.h"
#include "proto/tag.h"
#include "sandbox.h"
#include "server.h"
#include "sleep.h"
#include "transport/tcp/wire.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    HOST,
    VISITOR,
    FRIEND
};

typedef enum {
    WORKER_PORT,
    LISTENER_PORT,
    UNIX_SOCKET,
    DOORS
} door;

#define AT_THE_DOORS .ranks = 3, .apart = true, .unconnected = true, .peer_errors = true

static server *listening; /* at HOST */
static uint16_t listener_port;

static const fr_contact *host_of(role *me)
{
    return contact_in(me->addresses[HOST]);
}

static void open_doors(role *me)
{
    require_private_network();
    if (me->rank != HOST) {
        listener_port = (uint16_t)hear_value(me, HOST);
        return;
    }
    listening = start_server(me);
    tell_value(me, VISITOR, listening->port);
    tell_value(me, FRIEND, listening->port);
}

static uint16_t port_at(role *me, door which)
{
    return which == WORKER_PORT ? host_of(me)->routes[0].port : listener_port;
}

static int probe_secret(role *me, door which)
{
    int fd = socket(which == UNIX_SOCKET ? AF_UNIX : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in port = {.sin_family = AF_INET,
                               .sin_port = htons(port_at(me, which)),
                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "ferrule-%016" PRIx64,
                          host_of(me)->who.id);
    if (which == UNIX_SOCKET)
        check(connect(fd, (void *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0);
    else
        check(connect(fd, (void *)&port, sizeof port) == 0);
    return fd;
}

static int say(role *me, door which, const void *bytes, size_t length)
{
    int fd = probe_secret(me, which);
    send(fd, bytes, length, MSG_NOSIGNAL); /* the door may be shut before the end */
    return fd;
}

/* Waits for the host to hang up, and returns what it said first. */
static fr_greeting expect_dismissal(int fd, int seconds)
{
    fr_greeting answer = {0};
    char rest;
    check(is_readable(fd, 1000 * seconds));
    if (recv(fd, &answer, sizeof answer, 0) > 0) {
        check(is_readable(fd, 1000 * seconds) && recv(fd, &rest, 1, 0) <= 0);
        check(fr_greeting_is(&answer, FR_GREET_REFUSE));
        check_equal(answer.from.id, 0);
    }
    close(fd);
    return answer;
}

static void check_nothing_got_in(role *me)
{
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
    check_equal(listening->arrived, listening->taken);
}

/* Collective: FRIEND comes in by address and through the listener, within so many seconds. */
static void let_friend_in(role *me, double limit)
{
    barrier(me);
    double since = seconds_now();
    if (me->rank == FRIEND) {
        ucp_ep_h ways[] = {connect_to(me, HOST), dial(me, listener_port, &me->failure)};
        for (size_t i = 0; i < LENGTH(ways); i++)
            finish_send(me, start_sync_send(ways[i], MEDIUM, TAG));
        check_within(limit, since);
        for (size_t i = 0; i < LENGTH(ways); i++)
            close_endpoint(me, ways[i], UCP_EP_CLOSE_FLAG_FORCE);
    } else if (me->rank == HOST) {
        failure left = {0};
        ucp_ep_h ep = answer(me, next_request(me, listening), &left);
        expect_message(me, MEDIUM, TAG);
        expect_message(me, MEDIUM, TAG);
        progress_until(me, left.calls);
        close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
    }
    barrier(me);
}

/* Runs `visit` at VISITOR. The host must be left as it was, and must have printed nothing. */
static void receive_visit(role *me, void (*visit)(role *me))
{
    open_doors(me);
    footprint before = measure_footprint();
    barrier(me);
    if (me->rank == VISITOR)
        visit(me);
    let_friend_in(me, 3);
    if (me->rank == HOST) {
        check_nothing_got_in(me);
        await_footprint(me, before);
    }
}

static void speak_other_protocols(role *me)
{
    static const char *const openings[] = {"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
                                           "SSH-2.0-OpenSSH_9.2\r\n", "\x16\x03\x01", "\n"};
    for (door which = 0; which < DOORS; which++)
        for (size_t i = 0; i < LENGTH(openings); i++)
            expect_dismissal(say(me, which, openings[i], strlen(openings[i])), 2);
}

TEST(other_protocols, AT_THE_DOORS)
{
    receive_visit(me, speak_other_protocols);
}

/* Every other burst starts as a greeting does, and so is heard to its end. */
static void speak_at_random(role *me)
{
    uint64_t random = 4;
    char *bytes = scratch(64 * KIB);
    for (int i = 0; i < 300; i++) {
        size_t length = sizeof(fr_greeting) + random_below(&random, 1U << i % 16);
        fill_pattern(bytes, length, random);
        if (i % 2)
            memcpy(bytes, &(fr_greeting){.magic = FR_MAGIC, .version = FR_WIRE_VERSION},
                   offsetof(fr_greeting, kind));
        expect_dismissal(say(me, i % DOORS, bytes, length), 2);
    }
}

TEST(random_bytes, AT_THE_DOORS)
{
    receive_visit(me, speak_at_random);
}

/* A greeting, and a tagged message as TCP carries it. */
typedef struct {
    fr_greeting greeting;
    fr_introduction introduction;
    fr_tcp_record record;
    uint64_t length;
    fr_wire_tag head;
} opening;

static opening true_opening(role *me)
{
    opening bytes = {fr_greeting_make(FR_GREET_HELLO, &(fr_identity){.id = 1, .budget = MIB}),
                     {.keys = {1, 2}, .generation = FR_FIRST_GENERATION},
                     {.length = sizeof(uint64_t) + sizeof(fr_wire_tag)},
                     sizeof(fr_wire_tag),
                     {{.type = FR_FRAME_TAG}, TAG + 1}};
    bytes.greeting.target = host_of(me)->who.id;
    bytes.greeting.secret = host_of(me)->secret;
    return bytes;
}

/* Shows that the refusals below are for the reason that each test gives. */
TEST(the_secret_opens_the_door_even_byte_by_byte, AT_THE_DOORS)
{
    open_doors(me);
    if (me->rank == VISITOR) {
        opening bytes = true_opening(me);
        int fd = probe_secret(me, WORKER_PORT);
        for (size_t i = 0; i < sizeof bytes; i++, usleep(200))
            check_equal(send(fd, (char *)&bytes + i, 1, MSG_NOSIGNAL), 1);
    } else if (me->rank == HOST) {
        expect_message(me, 0, TAG + 1);
    }
}

static void guess_secret(role *me)
{
    for (door which = 0; which < DOORS; which++) {
        for (int bit = 0; bit < 64; bit++) {
            opening wrong_secret = true_opening(me), wrong_worker = true_opening(me);
            wrong_secret.greeting.secret ^= UINT64_C(1) << bit;
            wrong_worker.greeting.target ^= UINT64_C(1) << bit;
            expect_dismissal(say(me, which, &wrong_secret, sizeof(opening)), 2);
            expect_dismissal(say(me, which, &wrong_worker, sizeof(opening)), 2);
        }
    }
}

TEST(a_wrong_secret, AT_THE_DOORS)
{
    receive_visit(me, guess_secret);
}

static void use_wrong_door(role *me)
{
    opening bytes = true_opening(me);
    expect_dismissal(say(me, LISTENER_PORT, &bytes, sizeof bytes), 2);
    expect_dismissal(say(me, UNIX_SOCKET, &bytes, sizeof bytes.greeting), 2); /* with no memory */
    bytes.greeting.kind = FR_GREET_CALL;
    expect_dismissal(say(me, WORKER_PORT, &bytes, sizeof bytes), 2);
}

TEST(a_greeting_at_the_wrong_door, AT_THE_DOORS)
{
    receive_visit(me, use_wrong_door);
}

typedef enum {
    SEND_COMPLETED,
    SEND_OUTSTANDING,
    SEND_TO_COME
} moment;

/* The host makes no progress, and so refuses nothing, until the chosen moment. */
static void use_wrong_secret(role *me, moment when)
{
    open_doors(me);
    idle_barrier(me);
    ucp_ep_h ep = NULL;
    void *request = NULL;
    if (me->rank == VISITOR) {
        fr_contact *contact = contact_in(me->addresses[HOST]);
        contact->secret++;
        me->addresses[HOST] = address_of(contact);
        ep = connect_to(me, HOST);
        if (when == SEND_COMPLETED)
            await(me, ucp_tag_send_nbx(ep, "", 1, TAG, &no_options));
        if (when == SEND_OUTSTANDING)
            request = ucp_tag_send_sync_nbx(ep, "", 1, TAG, &no_options);
    }
    idle_barrier(me);
    if (me->rank == HOST)
        progress_for(me, 0.1);
    idle_barrier(me);
    if (me->rank == VISITOR) {
        if (when == SEND_TO_COME)
            request = ucp_tag_send_sync_nbx(ep, "", 1, TAG, &no_options);
        check(when == SEND_COMPLETED || finish(me, request) != UCS_OK);
        progress_until(me, me->failure.calls);
        char name[32];
        snprintf(name, sizeof name, "process %d", pid_of(HOST));
        check_contains(take_line(name), "refused");
        check_status(me->failure.status, UCS_ERR_UNREACHABLE);
    }
    barrier(me);
    if (me->rank == HOST)
        check_nothing_got_in(me);
}

TEST(an_address_with_a_wrong_secret_before_any_send, AT_THE_DOORS)
{
    use_wrong_secret(me, SEND_TO_COME);
}

TEST(an_address_with_a_wrong_secret_during_a_send, AT_THE_DOORS)
{
    use_wrong_secret(me, SEND_OUTSTANDING);
}

TEST(an_address_with_a_wrong_secret_after_a_send, AT_THE_DOORS)
{
    use_wrong_secret(me, SEND_COMPLETED);
}

static void break_off(role *me)
{
    opening bytes = true_opening(me);
    bytes.greeting.secret = 0;
    for (door which = 0; which < DOORS; which++)
        for (size_t length = 0; length < sizeof bytes.greeting; length++)
            close(say(me, which, &bytes, length));
}

TEST(half_a_greeting_and_a_hang_up, AT_THE_DOORS)
{
    receive_visit(me, break_off);
}

enum {
    CROWD = 300, /* at each door */
    HOST_DESCRIPTORS = 256
};

static void limit_descriptors(role *me)
{
    if (me->rank == HOST)
        check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){HOST_DESCRIPTORS, HOST_DESCRIPTORS}) == 0);
}

/*
 * The crowd is larger than the host has descriptors for. Nine batches of it are ahead of the
 * friend, and each has 0.3 s of grace. A host that gave even one its full 5 s would be too late.
 */
static void endure_crowd(role *me, door first, door last, const void *bytes, size_t length)
{
    footprint before = measure_footprint();
    barrier(me);
    for (door which = first; which <= last && me->rank == VISITOR; which++)
        for (int i = 0; i < CROWD; i++)
            say(me, which, bytes, i % 2 ? length : 0);
    barrier(me);
    if (me->rank == HOST) {
        progress_for(me, 0.2);
        check(count_descriptors() < HOST_DESCRIPTORS / 2);
    }
    let_friend_in(me, 4.5);
    if (me->rank == HOST) {
        await_footprint(me, before);
        check_nothing_got_in(me);
    }
}

TEST(a_crowd_that_is_silent_or_stops_halfway, AT_THE_DOORS, .setup = limit_descriptors)
{
    open_doors(me);
    opening bytes = true_opening(me);
    endure_crowd(me, WORKER_PORT, LISTENER_PORT, &bytes, sizeof bytes.greeting / 2);
}

/* A worker's id is no secret: every peer that the worker has called or answered knows it. */
TEST(a_crowd_that_asks_who_is_there, AT_THE_DOORS, .setup = limit_descriptors)
{
    open_doors(me);
    fr_greeting probe = fr_greeting_make(FR_GREET_PROBE, &(fr_identity){.id = 1});
    probe.target = host_of(me)->who.id;
    endure_crowd(me, WORKER_PORT, WORKER_PORT, &probe, sizeof probe);
}

/* The user's own processes are trusted to be slow, so this crowd is another user's. */
TEST(a_crowd_at_the_unix_socket, AT_THE_DOORS, .setup = limit_descriptors)
{
    open_doors(me);
    if (me->rank == VISITOR)
        become_nobody();
    endure_crowd(me, UNIX_SOCKET, UNIX_SOCKET, "", 0);
    barrier(me);
    leave(me);
}

static void call_with_ucx(role *me)
{
#ifdef UCX_CLIENT
    for (door which = WORKER_PORT; which <= LISTENER_PORT; which++)
        shell("UCX_TLS=tcp UCX_LOG_LEVEL=fatal '%s' %u", UCX_CLIENT, port_at(me, which));
#else
    (void)me;
    skip_test("UCX itself is not installed");
#endif
}

TEST(ucx_itself, AT_THE_DOORS)
{
    receive_visit(me, call_with_ucx);
}

TEST(another_version_calls, AT_THE_DOORS)
{
    open_doors(me);
    for (door which = WORKER_PORT; which <= LISTENER_PORT; which++) {
        opening bytes = true_opening(me);
        bytes.greeting.version = 70 + which;
        for (int i = 0; i < 20 && me->rank == VISITOR; i++) {
            int fd = say(me, which, &bytes, sizeof bytes.greeting);
            check_equal(expect_dismissal(fd, 2).version, FR_WIRE_VERSION);
        }
        barrier(me);
        if (me->rank == HOST) {
            check_contains(take_line(which ? "version 71" : "version 70"), "127.0.0.1");
            check_nothing_got_in(me);
        }
        barrier(me);
    }
}

/* VISITOR plays a server that gives every caller the same answer. */
static void answer_callers(role *me, const void *reply, size_t length)
{
    ucs_sock_addr_t any = loopback_address(me, 0);
    struct sockaddr_storage bound;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    check(fd >= 0 && bind(fd, any.addr, any.addrlen) == 0 && listen(fd, 8) == 0);
    check(getsockname(fd, (void *)&bound, &(socklen_t){sizeof bound}) == 0);
    tell_value(me, FRIEND, port_of(&bound));
    while (!has_news(me, FRIEND))
        if (is_readable(fd, 1))
            send(accept(fd, NULL, NULL), reply, length, MSG_NOSIGNAL);
}

static void expect_failed_call(role *me, ucp_ep_h ep, const char *cause)
{
    check(finish(me, ucp_tag_send_sync_nbx(ep, "", 1, TAG, &no_options)) != UCS_OK);
    progress_until(me, me->failure.calls);
    check_contains(take_line(cause), "127.0.0.1");
    close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
    me->failure = (failure){0};
}

/* Calls the false server as a listener, and then as the worker in an address. */
static void call_false_server(role *me, const void *reply, size_t length, const char *cause)
{
    require_private_network();
    if (me->rank == VISITOR)
        answer_callers(me, reply, length);
    if (me->rank != FRIEND)
        return;
    uint16_t port = (uint16_t)hear_value(me, VISITOR);
    expect_failed_call(me, dial(me, port, &me->failure), cause);

    fr_contact *contact = contact_in(me->addresses[HOST]);
    contact->who.flags = 0;
    for (unsigned i = 0; i < contact->route_count; i++)
        contact->routes[i].port = port;
    me->addresses[HOST] = address_of(contact);
    expect_failed_call(me, connect_to(me, HOST), cause);
}

TEST(another_version_answers, AT_THE_DOORS)
{
    fr_greeting refusal = {.magic = FR_MAGIC, .version = 77, .kind = FR_GREET_REFUSE};
    call_false_server(me, &refusal, sizeof refusal, "version 77");
}

TEST(a_web_server_answers, AT_THE_DOORS)
{
    static const char reply[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n"
                                "Content-Length: 0\r\nConnection: close\r\n\r\n";
    call_false_server(me, reply, strlen(reply), "Ferrule ERROR");
}

TEST(nothing_is_delivered_before_the_application_accepts, AT_THE_DOORS)
{
    open_doors(me);
    if (me->rank == VISITOR) {
        opening bytes = true_opening(me);
        bytes.greeting.kind = FR_GREET_CALL;
        expect_dismissal(say(me, LISTENER_PORT, &bytes, sizeof bytes), 10);
        tell_value(me, FRIEND, 0);
    } else if (me->rank == FRIEND) {
        hear_value(me, VISITOR);
        finish_send(me, start_sync_send(dial(me, listener_port, &me->failure), SMALL, TAG));
    } else {
        ucp_conn_request_h request = next_request(me, listening);
        progress_for(me, 0.1);
        check_ok(ucp_listener_reject(listening->listener, request));
        request = next_request(me, listening);
        progress_for(me, 0.1);
        check_nothing_got_in(me);
        answer(me, request, &me->failure);
        expect_message(me, SMALL, TAG);
        check_nothing_got_in(me);
    }
}
