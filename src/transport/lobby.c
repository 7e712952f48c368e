#include "transport/lobby.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"

#define PATIENCE (5 * FR_SECOND)
#define REVIEW_PERIOD (50 * FR_MILLISECOND)

enum {
    MOST_STRANGERS = 256,
    ACCEPT_BATCH = 64,
};

int fr_visitor_unwatch(fr_visitor *visitor)
{
    fr_poller_watch(visitor->lobby->poller, &visitor->watch, 0);
    return visitor->watch.fd;
}

fr_visit fr_visitor_take(fr_visitor *visitor)
{
    fr_visitor_unwatch(visitor);
    visitor->watch.fd = -1;
    return FR_VISITOR_LEAVES;
}

static void recognise(fr_visitor *visitor, fr_list *list)
{
    visitor->lobby->stranger_count -= !visitor->known;
    visitor->known = true;
    fr_list_move(list, &visitor->node);
}

static void dismiss(fr_visitor *visitor)
{
    visitor->lobby->stranger_count -= !visitor->known;
    fr_list_remove(&visitor->node);
    fr_poller_close(visitor->lobby->poller, &visitor->watch);
    free(visitor);
    fr_fd_refill_reserve(); /* before the application can take a descriptor that was the reserve's
                             */
}

static void review_soon(fr_lobby *lobby)
{
    if (!fr_timer_running(&lobby->timer))
        fr_timer_start(lobby->poller, &lobby->timer, REVIEW_PERIOD);
}

static void report_shortage(fr_lobby *lobby)
{
    uint64_t now = fr_now();
    if (!lobby->last_shortage || now - lobby->last_shortage > PATIENCE)
        fr_warn("cannot accept a connection, and will keep trying: %s", fr_errno_text(errno));
    if (!lobby->short_since || now - lobby->last_shortage > PATIENCE)
        lobby->short_since = now;
    lobby->last_shortage = now;
}

/* Returns whether the visitor is still a stranger in the lobby. */
static bool attend(fr_visitor *visitor)
{
    fr_lobby *lobby = visitor->lobby;
    fr_visit visit = lobby->greet(visitor);
    if (visit == FR_VISITOR_LEAVES) {
        dismiss(visitor);
        return false;
    }
    if (visit == FR_VISITOR_POSTPONED ||
        !fr_poller_watch(lobby->poller, &visitor->watch, EPOLLIN)) {
        report_shortage(lobby);
        fr_visitor_unwatch(visitor);
        recognise(visitor, &lobby->postponed);
        review_soon(lobby);
    } else if (visit == FR_VISITOR_KNOWN || visitor->known) {
        recognise(visitor, &lobby->known);
    } else {
        review_soon(lobby);
    }
    return !visitor->known;
}

static void visitor_spoke(fr_watch *watch, uint32_t events)
{
    (void)events;
    attend(fr_container_of(watch, fr_visitor, watch));
}

/* Each gets a last hearing, since this worker may be the one that was slow. */
static void turn_out_strangers(fr_lobby *lobby, uint64_t age, unsigned keep)
{
    uint64_t now = fr_now();
    fr_list_each_safe (at, &lobby->strangers) {
        fr_visitor *visitor = fr_container_of(at, fr_visitor, node);
        if (lobby->stranger_count <= keep || now - visitor->arrived < age)
            break;
        if (attend(visitor))
            dismiss(visitor);
    }
}

/* The socket stays readable while connections queue, so it must not be watched meanwhile. */
static void shut_door(fr_lobby *lobby)
{
    fr_poller_watch(lobby->poller, &lobby->watch, 0);
    review_soon(lobby);
}

/* True peers may be queued behind a crowd, and would pay for every delay in turning it out. */
static void review_when_grace_ends(fr_lobby *lobby)
{
    const fr_visitor *oldest = fr_container_of(lobby->strangers.next, fr_visitor, node);
    uint64_t age = fr_min(fr_now() - oldest->arrived, FR_LOBBY_GRACE);
    fr_timer_start(lobby->poller, &lobby->timer, fr_min(FR_LOBBY_GRACE - age, REVIEW_PERIOD));
}

static int accept_socket(const fr_lobby *lobby)
{
    return fr_fd_own(accept4(lobby->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Only a whole reserve may be spent, since a visitor can need a second descriptor to get in. */
static bool may_spend_reserve(const fr_lobby *lobby)
{
    uint64_t now = fr_now();
    return (errno == EMFILE || errno == ENFILE) && fr_fd_refill_reserve() &&
           (!lobby->reserve_after || (lobby->short_since && now - lobby->last_shortage < PATIENCE &&
                                      now - lobby->short_since >= lobby->reserve_after));
}

static bool accept_one(fr_lobby *lobby)
{
    turn_out_strangers(lobby, FR_LOBBY_GRACE, lobby->stranger_limit - 1);
    if (lobby->stranger_count >= lobby->stranger_limit) {
        shut_door(lobby);
        review_when_grace_ends(lobby);
        return false;
    }

    fr_visitor *visitor = malloc(sizeof *visitor);
    fr_fd_refill_reserve();
    int fd = visitor ? accept_socket(lobby) : -1;
    bool over_limit = visitor && fd < 0 && may_spend_reserve(lobby) && fr_fd_spend_reserve();
    if (over_limit)
        fd = accept_socket(lobby);
    else if (fd >= 0)
        lobby->short_since = 0;
    if (fd < 0) {
        if (fr_errno_is_shortage(errno)) {
            report_shortage(lobby);
            turn_out_strangers(lobby, FR_LOBBY_GRACE, 0);
            shut_door(lobby);
        }
        fr_fd_refill_reserve();
        free(visitor);
        return false;
    }

    *visitor = (fr_visitor){.watch = {.fd = fd, .ready = visitor_spoke},
                            .lobby = lobby,
                            .arrived = fr_now(),
                            .over_limit = over_limit};
    fr_list_append(&lobby->strangers, &visitor->node);
    lobby->stranger_count++;
    attend(visitor);
    return true;
}

static void door_knocked(fr_watch *watch, uint32_t events)
{
    (void)events;
    fr_lobby *lobby = fr_container_of(watch, fr_lobby, watch);
    for (int i = 0; i < ACCEPT_BATCH && accept_one(lobby); i++)
        continue;
}

static void review(fr_timer *timer)
{
    fr_lobby *lobby = fr_container_of(timer, fr_lobby, timer);
    turn_out_strangers(lobby, PATIENCE, 0);

    fr_list waiting;
    fr_list_take(&waiting, &lobby->postponed);
    while (!fr_list_empty(&waiting))
        attend(fr_list_pop(&waiting, fr_visitor, node));

    if (!fr_poller_watch(lobby->poller, &lobby->watch, EPOLLIN) || lobby->stranger_count)
        review_soon(lobby);
}

static unsigned stranger_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return MOST_STRANGERS;
    return (unsigned)fr_min(MOST_STRANGERS, files.rlim_cur / 8 + 1);
}

bool fr_lobby_open(fr_lobby *lobby, fr_poller *poller, int fd, fr_visit (*greet)(fr_visitor *))
{
    *lobby = (fr_lobby){.watch = {.fd = fd, .ready = door_knocked},
                        .poller = poller,
                        .greet = greet,
                        .stranger_limit = stranger_limit(),
                        .reserve_after = PATIENCE};
    fr_list_init(&lobby->strangers);
    fr_list_init(&lobby->known);
    fr_list_init(&lobby->postponed);
    fr_timer_init(&lobby->timer, review);
    if (listen(fd, INT_MAX) == 0 && fr_poller_watch(poller, &lobby->watch, EPOLLIN))
        return true;
    fr_fd_close(fd);
    return false;
}

void fr_lobby_see_off(fr_lobby *lobby, fr_visit (*farewell)(fr_visitor *))
{
    lobby->greet = farewell;
    fr_list *lists[] = {&lobby->strangers, &lobby->known, &lobby->postponed};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each_safe (at, lists[i])
            attend(fr_container_of(at, fr_visitor, node));
    }
    for (int i = 0; i < SOMAXCONN && accept_one(lobby); i++)
        continue;
}

void fr_lobby_close(fr_lobby *lobby)
{
    fr_list *lists[] = {&lobby->strangers, &lobby->known, &lobby->postponed};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        while (!fr_list_empty(lists[i]))
            dismiss(fr_list_pop(lists[i], fr_visitor, node));
    }
    fr_timer_stop(lobby->poller, &lobby->timer);
    fr_poller_close(lobby->poller, &lobby->watch);
}
