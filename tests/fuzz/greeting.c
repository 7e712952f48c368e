/*
 * Any first bytes, at each place where the engine reads a greeting. Nothing may get in without the
 * secret or the application's consent, and a true peer must still be served afterwards.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memfd.h"
#include "peer.h"

enum {
    MOST_PIECES = 64,
};

typedef enum {
    AT_PORT,
    AT_LISTENER,
    AT_UNIX_SOCKET,
    ANSWER_TO_PROBE,
    ANSWER_TO_CALL,
    PLACES,
} place;

/* What the option means at a listener, and at the Unix socket. */
typedef enum {
    ACCEPT,
    REJECT,
    IGNORE,
    DECISIONS,
} decision;

typedef enum {
    ONE_SEGMENT,
    TWO_SEGMENTS,
    NO_SEGMENT,
    SHORT_SEGMENT,
    UNSEALED_SEGMENT,
    ENCLOSURES,
} enclosure;

/* Followed by the bytes. */
typedef struct {
    uint8_t place, option;
    uint8_t piece; /* zero for all at once */
} greeting_plan;

static const fr_identity stranger = {.id = 1, .budget = FR_MIB, .flags = FR_WORKER_SHM};
static const fr_identity true_peer = {.id = UINT64_C(0x7472756520706565), .budget = FR_MIB};

static void decide(ucp_conn_request_h request, void *arg)
{
    ucp_listener_h *listener = ((void **)arg)[0];
    decision choice = *(const uint8_t *)((void **)arg)[1] % DECISIONS;
    ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                  UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    require(ucp_conn_request_query(request, &attr) == UCS_OK);
    if (choice == REJECT)
        require(ucp_listener_reject(*listener, request) == UCS_OK);
    if (choice == ACCEPT)
        victim_connect((ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                         .conn_request = request});
}

static size_t piece_of(const greeting_plan *plan, const input *in)
{
    return plan->piece ? plan->piece : in->left;
}

static void say(peer_link *link, const greeting_plan *plan, input in)
{
    for (int pieces = 0; in.left && pieces < MOST_PIECES; pieces++) {
        input piece = take_part(&in, piece_of(plan, &in));
        peer_write(link, piece.at, piece.left);
    }
}

static void require_secret_of(input in)
{
    uint64_t secret = victim.worker->channels.transports.secret;
    require(fr_list_empty(&victim.worker->channels.open) ||
            memmem(in.at, in.left, &secret, sizeof secret));
}

static peer_link visit_port(const greeting_plan *plan, input in)
{
    peer_link link = peer_dial_tcp(victim.worker->channels.transports.routes[0].port);
    say(&link, plan, in);
    require_secret_of(in);
    return link;
}

static peer_link visit_listener(const greeting_plan *plan, input in)
{
    ucp_listener_h listener;
    fr_sockaddr address = loopback(LISTENER_PORT);
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {&address.any, sizeof address.v4},
        .conn_handler = {decide, (void *[]){&listener, (void *)&plan->option}}};
    require(ucp_listener_create(victim.worker, &params, &listener) == UCS_OK);
    peer_link link = peer_dial_tcp(LISTENER_PORT);
    say(&link, plan, in);
    require(fr_list_empty(&victim.worker->channels.open) || plan->option % DECISIONS == ACCEPT);
    ucp_listener_destroy(listener);
    return link;
}

static int make_segment(enclosure kind)
{
    if (kind != UNSEALED_SEGMENT)
        return fr_memfd_create("peer", sizeof(fr_segment) - (kind == SHORT_SEGMENT));
    int fd = memfd_create("peer", 0);
    require(ftruncate(fd, sizeof(fr_segment)) == 0);
    return fd;
}

static peer_link visit_unix_socket(const greeting_plan *plan, input in)
{
    enclosure kind = plan->option % ENCLOSURES;
    peer_link link = peer_dial_unix();
    victim_progress();
    int fd = make_segment(kind);
    input rest = in;
    peer_write_descriptors(&link, take_part(&rest, piece_of(plan, &in)), (int[]){fd, fd},
                           kind == TWO_SEGMENTS ? 2 : kind != NO_SEGMENT);
    fr_fd_close(fd);
    say(&link, plan, rest);
    require_secret_of(in);
    require(fr_list_empty(&victim.worker->channels.open) || kind <= TWO_SEGMENTS);
    return link;
}

/* With more than one route, the dialler asks who is there before it shows the secret. */
static peer_link answer(const greeting_plan *plan, input in)
{
    int listener = peer_listen();
    fr_sockaddr server = loopback(PEER_PORT);
    peer_address address = forge_address(&stranger, 2);
    ucp_ep_params_t call = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                            .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                            .sockaddr = {&server.any, sizeof server.v4}};
    bool calling = plan->place % PLACES == ANSWER_TO_CALL;
    require((calling ? victim_connect(call) : victim_connect_to(&address)) == UCS_OK);
    victim_act(ACT_SYNC_SEND, SIZE_100);
    peer_link link = peer_accept(listener);
    close(listener);
    say(&link, plan, in);
    return link;
}

static void require_service(void)
{
    struct {
        uint64_t length;
        fr_wire_tag head;
    } frame = {sizeof frame.head, {{.type = FR_FRAME_TAG}, true_peer.id}};
    peer_link link = peer_greet(&true_peer, false);
    peer_write_stream(&link, &frame, sizeof frame);
    require(
        ucp_tag_probe_nb(victim.worker, true_peer.id, UINT64_MAX, 0, &(ucp_tag_recv_info_t){0}));
    peer_hang_up(&link);
}

void try_input(input *in)
{
    static peer_link (*const visits[PLACES])(const greeting_plan *, input) = {
        visit_port, visit_listener, visit_unix_socket, answer, answer};
    greeting_plan plan;
    take(in, &plan, sizeof plan);
    victim_open();
    peer_link link = visits[plan.place % PLACES](&plan, *in);
    require_service();
    peer_hang_up(&link);
    victim_progress();
    victim_close();
}

static void seed_opening(place where, fr_greeting_kind kind)
{
    fr_opening opening = peer_introduce(greeting_for_victim(kind, &stranger), -1);
    bool is_introduced =
        where == ANSWER_TO_CALL
            ? kind == FR_GREET_WELCOME
            : where != AT_UNIX_SOCKET && (kind == FR_GREET_HELLO || kind == FR_GREET_CALL);
    seed_add(&opening, is_introduced ? sizeof opening : sizeof opening.greeting);
}

static void seed_greeting(place where, unsigned option, fr_greeting_kind kind)
{
    seed_add(&(greeting_plan){(uint8_t)where, (uint8_t)option, 0}, sizeof(greeting_plan));
    seed_opening(where, kind);
    if (kind == FR_GREET_PROBE)
        seed_opening(where, FR_GREET_HELLO);
    seed_add(&(fr_tcp_record){.length = FR_PREFIX_SIZE + sizeof(fr_wire_tag)},
             sizeof(fr_tcp_record));
    seed_add(&(uint64_t){sizeof(fr_wire_tag)}, sizeof(uint64_t));
    seed_add(&(fr_wire_tag){{.type = FR_FRAME_TAG}, WANTED_TAG}, sizeof(fr_wire_tag));
    seed_end();
}

void write_seeds(void)
{
    victim_open();
    for (place where = 0; where < PLACES; where++) {
        for (fr_greeting_kind kind = FR_GREET_HELLO; kind <= FR_GREET_RAIL; kind++)
            seed_greeting(where, 0, kind);
    }
    for (decision choice = REJECT; choice < DECISIONS; choice++)
        seed_greeting(AT_LISTENER, choice, FR_GREET_CALL);
    for (enclosure kind = TWO_SEGMENTS; kind < ENCLOSURES; kind++)
        seed_greeting(AT_UNIX_SOCKET, kind, FR_GREET_HELLO);
    victim_close();
}
