/*
 * Opening a TCP link without ever blocking.
 *
 * With one route there is nothing to decide: the greeting and the first frames go out at once, and
 * need nothing from the peer's program. With several, some may drop packets or lead to another
 * process. They are tried in waves, best first. Each attempt sends a probe, and the first that the
 * right worker answers gets the greeting.
 *
 * When a busy worker's accept queue is full, its kernel ignores us just as a dead host would. So
 * after a timeout the attempt connects to port zero, at which nothing can listen. A refusal shows
 * that the host is alive, and the attempt is made again.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define WAVE_PERIOD (50 * FR_MILLISECOND)
#define LONGEST_HOST_CHECK (4 * FR_SECOND) /* time for three SYNs */
#define FIRST_ACK_CHECK (100 * FR_MICROSECOND)
#define RAREST_ACK_CHECK (50 * FR_MILLISECOND)

enum {
    REDIALS = 8
};

typedef enum {
    CONNECTING,
    GREETED,       /* the hello has gone, and its acknowledgement is awaited */
    ASKED,         /* a probe or a call has gone, and its answer is awaited */
    CHECKING_HOST, /* the socket is one to port zero */
} attempt_stage;

typedef struct {
    fr_watch watch; /* has a descriptor while the attempt is under way */
    struct fr_tcp_dial *dial;
    fr_sockaddr address;
    uint64_t started;
    unsigned redials;
    attempt_stage stage;
    size_t received;
    fr_greeting answer;
} attempt;

typedef struct fr_tcp_dial {
    fr_tcp_link *link;
    fr_greeting greeting;
    uint64_t keys[2];
    uint32_t generation; /* of the last connection that the greeting was sent on */
    fr_identity peer;    /* these two are known at first only if it is no call */
    uint32_t probe_secret;
    fr_introduction introduction; /* that follows the answer to a call */
    fr_sockaddr local;            /* without a family unless the application chose it */
    fr_timer timer;
    fr_backoff ack_timer; /* no event announces an acknowledgement */
    bool warned;
    ucs_status_t status; /* of the most specific failure so far, which `cause` explains */
    char cause[160];
    unsigned count, started, alive;
    unsigned route_count; /* `count` is cut down to one, once the way has been found */
    attempt attempts[];
} tcp_dial;

static bool is_call(const tcp_dial *dial)
{
    return dial->greeting.kind == FR_GREET_CALL;
}

void fr_tcp_dial_cancel(fr_tcp_link *link)
{
    tcp_dial *dial = link->dial;
    if (!dial)
        return;
    for (unsigned i = 0; i < dial->started; i++) {
        attempt *try = &dial->attempts[i];
        if (try->stage == GREETED && try->watch.fd >= 0)
            fr_tcp_send_goodbye(try->watch.fd);
        fr_poller_close(fr_tcp_poller(link), &try->watch);
    }
    fr_timer_stop(fr_tcp_poller(link), &dial->timer);
    fr_timer_stop(fr_tcp_poller(link), &dial->ack_timer.timer);
    free(dial);
    link->dial = NULL;
}

bool fr_tcp_dial_has_news(const fr_tcp_link *link)
{
    int fd = link->dial ? link->dial->attempts[0].watch.fd : -1;
    return fd >= 0 && fr_fd_poll(fd, POLLIN, 0);
}

/* The timer moves on to the next wave, or reports the failure from inside progress. */
static void give_up(attempt *try, ucs_status_t status, const char *cause)
{
    tcp_dial *dial = try->dial;
    fr_poller_close(fr_tcp_poller(dial->link), &try->watch);
    if (!dial->status || status != UCS_ERR_UNREACHABLE) {
        dial->status = status;
        snprintf(dial->cause, sizeof dial->cause, "%s%s", cause,
                 dial->count > 1 ? ", and its other addresses failed too" : "");
    }
    fr_assert(dial->alive);
    if (--dial->alive == 0)
        fr_timer_start(fr_tcp_poller(dial->link), &dial->timer, 0);
}

static void give_up_on_errno(attempt *try, int error)
{
    bool shortage = fr_errno_is_shortage(error);
    give_up(try, shortage ? fr_errno_status(error) : UCS_ERR_UNREACHABLE, fr_errno_text(error));
}

/* Returns 0 or an errno. */
static int open_socket(attempt *try, attempt_stage stage)
{
    tcp_dial *dial = try->dial;
    fr_tcp *tcp = dial->link->tcp;
    int fd = try->watch.fd = fr_tcp_socket(tcp, try->address.any.sa_family);
    if (fd < 0)
        return errno;

    fr_route route;
    fr_route_from(&route, &try->address.any);
    if (!dial->local.any.sa_family)
        fr_network_steer(tcp->network, fd, &route);
    else if (bind(fd, &dial->local.any, fr_sockaddr_length(&dial->local)) != 0)
        return errno;

    uint64_t timeout = tcp->transport.transports->settings->connect_timeout;
    if (stage == CHECKING_HOST) {
        timeout = fr_min(timeout / 4 + FR_MILLISECOND, LONGEST_HOST_CHECK);
        route.port = 0;
    }
    fr_socket_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
                     (int)fr_min(timeout / FR_MILLISECOND, INT32_MAX));
    try->started = fr_now();
    try->stage = stage;
    try->received = 0;
    fr_sockaddr address = stage == CHECKING_HOST ? fr_route_sockaddr(&route) : try->address;
    if (connect(fd, &address.any, fr_sockaddr_length(&address)) != 0 && errno != EINPROGRESS &&
        errno != EINTR)
        return errno;
    return fr_poller_watch(fr_tcp_poller(dial->link), &try->watch, EPOLLOUT) ? 0 : errno;
}

static void reopen(attempt *try, attempt_stage stage)
{
    fr_poller_close(fr_tcp_poller(try->dial->link), &try->watch);
    int error = open_socket(try, stage);
    if (error)
        give_up_on_errno(try, stage == CHECKING_HOST ? ETIMEDOUT : error);
}

/* It may have been reset; or dropped for staying silent, as it did if this process was busy. */
static void redial(attempt *try)
{
    if (try->redials++ < REDIALS)
        reopen(try, CONNECTING);
    else
        give_up_on_errno(try, ECONNRESET);
}

/*
 * If the peer's accept queue fills up during TCP's handshake, the connection exists at this end
 * only. What is sent on it goes unacknowledged, until it times out or the peer resets it.
 */
static void connection_failed(attempt *try, int error)
{
    bool ignored = fr_tcp_unacknowledged(try->watch.fd) && fr_now() - try->started > FR_SECOND;
    bool was_made = error == ECONNRESET || error == ECONNABORTED; /* before this end noticed */
    if (error == ETIMEDOUT)
        reopen(try, CHECKING_HOST);
    else if (try->stage == CONNECTING && !was_made)
        give_up_on_errno(try, error);
    else if (ignored)
        reopen(try, CONNECTING);
    else
        redial(try);
}

static void host_checked(attempt *try)
{
    tcp_dial *dial = try->dial;
    if (fr_tcp_socket_error(try->watch.fd) != ECONNREFUSED) {
        give_up_on_errno(try, ETIMEDOUT);
        return;
    }
    if (!dial->warned)
        fr_warn(
            "still waiting for the peer (%s), whose host is up: it is busy and has more callers "
            "than net.core.somaxconn, or a firewall drops packets to its port",
            dial->link->link.peer_name);
    dial->warned = true;
    reopen(try, CONNECTING);
}

/* One that is sent again has the same keys, by which the peer knows it for a repeat. */
static bool send_opening(attempt *try)
{
    tcp_dial *dial = try->dial;
    if (!dial->generation) {
        dial->keys[0] = fr_random();
        dial->keys[1] = fr_random();
        dial->generation = FR_FIRST_GENERATION;
        fr_tcp_set_keys(dial->link, dial->keys);
    } else {
        dial->generation = (uint32_t)fr_tcp_next_generation(dial->generation, true);
    }
    fr_opening opening = {dial->greeting, fr_tcp_introduce(dial->link->tcp, try->watch.fd)};
    memcpy(opening.introduction.keys, dial->keys, sizeof dial->keys);
    opening.introduction.generation = dial->generation;
    return fr_tcp_send_greeting(try->watch.fd, &opening, sizeof opening);
}

static void pass_on_routes(const tcp_dial *dial)
{
    fr_route routes[FR_INTRODUCED_ROUTES];
    unsigned count = (unsigned)fr_min(dial->route_count, FR_INTRODUCED_ROUTES);
    for (unsigned i = 0; i < count; i++)
        fr_route_from(&routes[i], &dial->attempts[i].address.any);
    fr_tcp_learn_routes(dial->link, &dial->peer, dial->probe_secret, routes, count);
}

/* Makes the attempt's socket the link's, which frees the dial. */
static void commit(attempt *try)
{
    tcp_dial *dial = try->dial;
    fr_tcp_link *link = dial->link;
    bool call = is_call(dial);
    fr_identity server = try->answer.from;
    int fd = try->watch.fd;
    fr_poller_watch(fr_tcp_poller(link), &try->watch, 0);
    if (!fr_tcp_link_start(link, fd, dial->generation)) {
        give_up_on_errno(try, errno);
        return;
    }
    try->watch.fd = -1;
    fr_socket_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0); /* liveness.c says why */
    link->peer_may_be_full = !call;
    if (call)
        fr_tcp_meet(link, &(fr_opening){try->answer, dial->introduction});
    else
        pass_on_routes(dial);
    fr_tcp_dial_cancel(link);
    if (call)
        link->link.events->answered(link->link.owner, &server);
}

static bool needs_no_answer(const tcp_dial *dial)
{
    return !is_call(dial) && dial->count == 1;
}

/* The peer may have dropped an older connection, after acknowledging the hello. */
static bool is_fresh(const attempt *try)
{
    return fr_now() - try->started < FR_ACCEPT_GRACE / 3;
}

static void check_ack(fr_timer *timer)
{
    tcp_dial *dial = fr_container_of(timer, tcp_dial, ack_timer.timer);
    attempt *try = &dial->attempts[0];
    if (try->stage != GREETED || try->watch.fd < 0)
        return;
    if (fr_tcp_unacknowledged(try->watch.fd))
        fr_backoff_repeat(fr_tcp_poller(dial->link), &dial->ack_timer, RAREST_ACK_CHECK);
    else
        commit(try);
}

/*
 * No send may complete until the acknowledgement shows that the connection exists at both ends.
 * Within a host that takes no time, unless another processor is busy with the peer's socket.
 */
static void greet(attempt *try)
{
    tcp_dial *dial = try->dial;
    int fd = try->watch.fd;
    fr_assert(try == dial->attempts);
    try->stage = GREETED;
    if (!send_opening(try)) {
        redial(try);
        return;
    }
    for (uint64_t until = fr_time_after(FIRST_ACK_CHECK); fr_tcp_unacknowledged(fd);) {
        if (fr_now() > until) {
            fr_poller_watch(fr_tcp_poller(dial->link), &try->watch, EPOLLIN);
            fr_backoff_start(fr_tcp_poller(dial->link), &dial->ack_timer, FIRST_ACK_CHECK,
                             check_ack);
            return;
        }
    }
    commit(try);
}

static void connected(attempt *try)
{
    tcp_dial *dial = try->dial;
    int fd = try->watch.fd, error = fr_tcp_socket_error(try->watch.fd);
    if (error) {
        connection_failed(try, error);
        return;
    }
    if (needs_no_answer(dial) && is_fresh(try)) {
        greet(try);
        return;
    }

    fr_greeting probe = dial->greeting;
    probe.kind = FR_GREET_PROBE;
    probe.secret = dial->probe_secret;
    fr_tcp_keep_alive(dial->link->tcp, fd);
    try->stage = ASKED;
    fr_poller_watch(fr_tcp_poller(dial->link), &try->watch, EPOLLIN);
    if (!(is_call(dial) ? send_opening(try) : fr_tcp_send_greeting(fd, &probe, sizeof probe)))
        redial(try);
}

/* The attempt that the peer has answered becomes the first, and the only one. */
static void greet_winner(attempt *try)
{
    tcp_dial *dial = try->dial;
    fr_poller *poller = fr_tcp_poller(dial->link);
    attempt *first = dial->attempts;
    fr_poller_watch(poller, &try->watch, 0);
    attempt winner = *try;
    try->watch.fd = -1;
    for (unsigned i = 0; i < dial->started; i++)
        fr_poller_close(poller, &dial->attempts[i].watch);
    for (; try > first; try--)
        try->address = try[-1].address;
    *first = winner;
    dial->count = dial->started = dial->alive = 1;
    fr_timer_stop(poller, &dial->timer);
    greet(first);
}

static size_t answer_length(const attempt *try)
{
    bool is_introduced = is_call(try->dial) && try->received >= sizeof try->answer &&
                         try->answer.kind == FR_GREET_WELCOME;
    return is_introduced ? sizeof(fr_opening) : sizeof try->answer;
}

static void handle_answer(attempt *try)
{
    const fr_greeting *answer = &try->answer;
    tcp_dial *dial = try->dial;
    if (answer->version != FR_WIRE_VERSION) {
        char cause[FR_VERSION_TEXT];
        give_up(try, UCS_ERR_UNSUPPORTED, fr_tcp_version_text(answer->version, cause));
    } else if (try->received < answer_length(try)) {
        return;
    } else if (answer->kind == FR_GREET_WELCOME && is_call(dial)) {
        commit(try);
    } else if (answer->kind == FR_GREET_WELCOME && answer->from.id == dial->greeting.target) {
        greet_winner(try);
    } else if (answer->kind == FR_GREET_FULL) {
        give_up(try, UCS_ERR_EXCEEDS_LIMIT, FR_FULL_TEXT);
    } else if (!is_call(dial)) {
        give_up(try, UCS_ERR_UNREACHABLE, "another worker has its port");
    } else if (answer->kind == FR_GREET_MOVED) {
        fr_tcp_dial_cancel(dial->link); /* the link waits to be replaced */
    } else {
        give_up(try, UCS_ERR_REJECTED, "its listener refused the connection");
    }
}

static void read_answer(attempt *try)
{
    char *place = try->received < sizeof try->answer
                      ? (char *)&try->answer + try->received
                      : (char *)&try->dial->introduction + (try->received - sizeof try->answer);
    ssize_t got = recv(try->watch.fd, place, answer_length(try) - try->received, 0);
    if (got < 0 && fr_errno_is_transient(errno))
        return;
    if (got <= 0) {
        connection_failed(try, got ? errno : ECONNRESET);
        return;
    }
    try->received += (size_t)got;
    if (try->received < offsetof(fr_greeting, kind))
        return;
    if (try->answer.magic == FR_MAGIC)
        handle_answer(try);
    else
        give_up(try, UCS_ERR_UNREACHABLE, "what answers there is not Ferrule");
}

static void attempt_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    attempt *try = fr_container_of(watch, attempt, watch);
    if (try->stage == CONNECTING)
        connected(try);
    else if (try->stage == ASKED)
        read_answer(try);
    else if (try->stage == CHECKING_HOST)
        host_checked(try);
    else if (fr_tcp_unacknowledged(watch->fd))
        connection_failed(try, fr_tcp_socket_error(try->watch.fd));
    else
        commit(try);
}

/* Each wave is one larger than all before it, so a thousand routes take ten. */
static void start_wave(tcp_dial *dial)
{
    unsigned end = (unsigned)fr_min(2 * dial->started + 1, dial->count);
    if (end < dial->count)
        fr_timer_start(fr_tcp_poller(dial->link), &dial->timer, WAVE_PERIOD);
    dial->alive += end - dial->started;
    while (dial->started < end) {
        attempt *try = &dial->attempts[dial->started++];
        int error = open_socket(try, CONNECTING);
        if (error)
            give_up_on_errno(try, error);
    }
}

static void timer_expired(fr_timer *timer)
{
    tcp_dial *dial = fr_container_of(timer, tcp_dial, timer);
    if (dial->started < dial->count) {
        start_wave(dial);
    } else if (!dial->alive) {
        tcp_dial outcome = *dial;
        fr_tcp_dial_cancel(outcome.link);
        fr_tcp_link_end(outcome.link, outcome.status, outcome.cause);
    }
}

static tcp_dial *create_dial(fr_tcp *tcp, unsigned count, const fr_greeting *greeting)
{
    tcp_dial *dial = calloc(1, sizeof *dial + count * sizeof(attempt));
    fr_tcp_link *link = dial ? fr_tcp_link_create(tcp) : NULL;
    if (!link) {
        free(dial);
        return NULL;
    }
    link->dial = dial;
    dial->link = link;
    dial->greeting = *greeting;
    dial->count = dial->route_count = count;
    link->dialled = true;
    fr_timer_init(&dial->timer, timer_expired);
    fr_timer_init(&dial->ack_timer.timer, check_ack);
    for (unsigned i = 0; i < count; i++)
        dial->attempts[i] = (attempt){.watch = {.fd = -1, .ready = attempt_ready}, .dial = dial};
    return dial;
}

/*
 * Within a host connect() finishes at once, and the connection is stale only if this thread was
 * descheduled. Making another is then quicker than probing a peer that may be idle.
 */
static void carry_on_if_connected(attempt *try)
{
    while (try->watch.fd >= 0 && fr_fd_poll(try->watch.fd, POLLOUT, 0)) {
        if (try->redials || !needs_no_answer(try->dial) || is_fresh(try)) {
            connected(try);
            return;
        }
        redial(try);
    }
}

static ucs_status_t launch(tcp_dial *dial, fr_sockaddr *local, fr_link **link_p)
{
    fr_link *link = &dial->link->link;
    attempt *first = &dial->attempts[0];
    fr_route route;
    fr_route_from(&route, &first->address.any);
    fr_route_text(&route, link->peer_name);

    start_wave(dial);
    if (dial->status && dial->status != UCS_ERR_UNREACHABLE) {
        ucs_status_t status = dial->status;
        fr_error("cannot connect to %s: %s", link->peer_name, dial->cause);
        link->ops->close(link);
        return status;
    }
    if (first->watch.fd >= 0) {
        route = fr_route_of_socket(first->watch.fd, false);
        const fr_interface *interface = fr_network_owner(dial->link->tcp->network, &route);
        link->device = interface ? interface->name : "unknown";
        if (local)
            *local = fr_route_sockaddr(&route);
        carry_on_if_connected(first);
    }
    *link_p = link;
    return UCS_OK;
}

ucs_status_t fr_tcp_dial(fr_tcp *tcp, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p)
{
    fr_route routes[FR_MAX_ROUTES];
    unsigned count = fr_network_choose(tcp->network, peer, routes);
    fr_transports_look_everywhere(tcp->transport.transports);
    tcp_dial *dial = create_dial(tcp, count, hello);
    if (!dial)
        return fr_system_failure("connect over TCP");
    dial->peer = peer->who;
    dial->probe_secret = peer->probe_secret;
    for (unsigned i = 0; i < count; i++)
        dial->attempts[i].address = fr_route_sockaddr(&routes[i]);
    return launch(dial, NULL, link_p);
}

ucs_status_t fr_tcp_call(fr_tcp *tcp, const fr_sockaddr *server, fr_sockaddr *local,
                         const fr_greeting *call, fr_link **link_p)
{
    tcp_dial *dial = create_dial(tcp, 1, call);
    if (!dial)
        return fr_system_failure("connect over TCP");
    dial->local = *local;
    dial->attempts[0].address = *server;
    return launch(dial, local, link_p);
}
