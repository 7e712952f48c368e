/*
 * Any greetings and records on several connections of one TCP link, which are cut at any byte.
 *
 * No connection may join the link without its key. The application must get the peer's messages
 * once each and in order. And a link that has not ended must still resume, and deliver the next.
 */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "line.h"
#include "sandbox.h"

enum {
    LINES = 4,
    MOST_STEPS = 64,
    MOST_WAITS = 2000, /* of a millisecond, for the kernel to carry what has been sent */
};

/* The input's first byte. */
enum {
    SCENE_VICTIM_DIALS = 1 << 0,
    SCENE_FIXED_PORT = 1 << 1, /* so the victim probes before it shows its key */
    SCENE_FAR = 1 << 2,        /* so it dials rails, stripes, and looks for silence */
    SCENE_RELAYED = 1 << 3,
    SCENE_HIDDEN = 1 << 4,   /* behind NAT, where the victim cannot call */
    SCENE_LISTENER = 1 << 5, /* the link is made by a call, and the peer dials there again */
};

/* The low bits of a step's first byte. Above them are its line, and then STEP_HOLDS. */
typedef enum {
    STEP_DIAL,
    STEP_ACCEPT,
    STEP_GREET,  /* a greeting_plan follows */
    STEP_RECORD, /* a record_plan */
    STEP_SEND,   /* two bytes: how much of what the line holds */
    STEP_READ,
    STEP_RESET,
    STEP_CLOSE,
    STEP_HALF_CLOSE,
    STEP_TOGGLE_LISTENING,
    STEP_WAIT,         /* a byte: the milliseconds, as a power of two */
    STEP_ACT,          /* two bytes: the action and its shape */
    STEP_ANSWER_PROBE, /* truly, if there is one */
    STEP_KINDS,
} step_kind;

enum {
    STEP_LINE = 1 << 5,
    STEP_HOLDS = 1 << 7, /* the line keeps what it is given, and the victim makes no progress */
};

enum {
    WRONG_KEY = 1 << 0,
    OWN_KEY = 1 << 1, /* the victim's, which whoever it has called has seen */
    WRONG_WORKER = 1 << 2,
    WRONG_VERSION = 1 << 3,
    RAW_GENERATION = 1 << 4,
};

typedef struct {
    uint8_t kind, flaws, wrong_bit, path, place;
    int8_t generation; /* from the link's; or with RAW_GENERATION, from zero and wrapping round */
} greeting_plan;

enum {
    RAW_LENGTH = 1 << 0,
    RAW_OFFSET = 1 << 1,
    RAW_RECEIVED = 1 << 2,
};

/* Unless they are raw, its numbers are small, or count from where an honest peer would be. */
typedef struct {
    fr_tcp_record record;
    uint8_t raw;
} __attribute__((packed)) record_plan;

static line lines[LINES];

static struct {
    unsigned scene;
    fr_identity who;
    uint64_t keys[2]; /* as in the introduction */
    uint64_t key, victims_key;
    uint64_t generation; /* the link's, when it was last seen */
    uint64_t next;       /* the end of the last record */
    int listener;
} peer;

static struct {
    ucp_listener_h listener;
    bool has_accepted;
} server;

static struct {
    void *request;
    unsigned count;
    char data[LONGEST_MESSAGE];
} inbox;

/* Null once it has ended. */
static fr_tcp_link *find_link(void)
{
    return fr_tcp_find(fr_tcp_of(&victim.worker->channels.transports), peer.key);
}

static bool is_alive(const fr_tcp_link *link)
{
    return link && !link->closed && link->ending.status == UCS_OK;
}

/* The checks */

static void receive_messages(void)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    for (;;) {
        if (!inbox.request)
            inbox.request =
                ucp_tag_recv_nbx(victim.worker, inbox.data, sizeof inbox.data, 0, 0, &param);
        require(UCS_PTR_IS_PTR(inbox.request));
        ucp_tag_recv_info_t info;
        ucs_status_t status = ucp_tag_recv_request_test(inbox.request, &info);
        if (status == UCS_INPROGRESS)
            return;
        if (status == UCS_OK)
            require_message(inbox.count++, info.sender_tag, inbox.data, info.length);
        else
            require(!is_alive(find_link()));
        ucp_request_free(inbox.request);
        inbox.request = NULL;
    }
}

static void require_key_of(const fr_flow *flow)
{
    fr_route here = fr_route_of_socket(flow->watch.fd, false);
    fr_route there = fr_route_of_socket(flow->watch.fd, true);
    for (const line *each = lines; each < lines + LINES; each++) {
        if (each->fd >= 0 && there.port && each->here.port == there.port &&
            each->there.port == here.port)
            require(each->has_shown_key || (each->accepted && flow->awaits_key));
    }
}

static void let_victim_work(void)
{
    fr_watch *alarm = &victim.worker->channels.transports.poller.alarm;
    alarm->ready(alarm, EPOLLIN);
    victim_progress();
    receive_messages();
    const fr_tcp_link *link = find_link();
    if (!link)
        return;
    require(link->in.received <= lines_offered());
    peer.generation = link->generation;
    fr_list_each (at, &link->flows)
        require_key_of(fr_flow_at(at));
}

/* The peer's steps */

static void dial(line *on)
{
    line_close(on, true);
    uint16_t port =
        server.listener ? LISTENER_PORT : victim.worker->channels.transports.routes[0].port;
    line_open(on, peer_dial_tcp(port).fd, false);
}

static void listen_without_blocking(void)
{
    peer.listener = peer_listen();
    require(fcntl(peer.listener, F_SETFL, O_NONBLOCK) == 0);
}

static void accept_call(line *on)
{
    int fd = accept(peer.listener, NULL, NULL);
    if (fd < 0)
        return;
    line_close(on, true);
    line_open(on, fd, true);
}

static void introduce(line *on, fr_greeting_kind kind, uint64_t generation)
{
    fr_opening opening = peer_introduce(greeting_for_victim(kind, &peer.who), on->fd);
    opening.introduction.via_listener = kind == FR_GREET_WELCOME;
    memcpy(opening.introduction.keys, peer.keys, sizeof peer.keys);
    opening.introduction.generation = (uint32_t)generation;
    opening.introduction.there.port += !!(peer.scene & SCENE_RELAYED);
    opening.introduction.here.port += !!(peer.scene & SCENE_HIDDEN);
    on->has_shown_key = true;
    on->has_called = kind == FR_GREET_CALL;
    line_queue(on, &opening, sizeof opening);
    line_send(on, SIZE_MAX);
}

static void say_hello(line *on, uint64_t generation)
{
    dial(on);
    introduce(on, server.listener ? FR_GREET_CALL : FR_GREET_HELLO, generation);
}

/* Once the link has ended, a hello makes another, to which the same messages would be new. */
static void repeat_hello(line *on, uint64_t generation)
{
    let_victim_work();
    if ((peer.scene & SCENE_VICTIM_DIALS) || !is_alive(find_link()))
        return;
    say_hello(on, generation);
    let_victim_work();
    if (!is_alive(find_link()))
        line_close(on, true);
}

static void greet(line *on, const greeting_plan *plan)
{
    uint64_t generation =
        (plan->flaws & RAW_GENERATION ? 0 : peer.generation) + (uint64_t)plan->generation;
    if (plan->kind == FR_GREET_HELLO || plan->kind == FR_GREET_CALL) {
        repeat_hello(on, generation);
        return;
    }
    fr_greeting greeting = greeting_for_victim(plan->kind, &peer.who);
    fr_tcp_position position = {generation, plan->path, plan->place};
    memcpy(&greeting.pair, &position, sizeof position);
    if (plan->kind != FR_GREET_PROBE)
        greeting.secret = plan->flaws & OWN_KEY ? peer.victims_key : peer.key;
    greeting.secret ^= (uint64_t)(plan->flaws & WRONG_KEY) << plan->wrong_bit % 64;
    greeting.target ^= plan->flaws & WRONG_WORKER;
    greeting.from.id ^= plan->flaws & WRONG_WORKER;
    greeting.version ^= plan->flaws & WRONG_VERSION;
    on->has_shown_key |= greeting.secret == peer.key;
    line_queue(on, &greeting, sizeof greeting);
}

static void answer_probe(line *on)
{
    fr_greeting welcome = fr_greeting_make(FR_GREET_WELCOME, &peer.who);
    line_read(on);
    if (on->fd < 0 || !on->is_probed)
        return;
    on->is_probed = false;
    line_queue(on, &welcome, sizeof welcome);
    line_send(on, SIZE_MAX);
}

static void add_record(line *on, const record_plan *plan)
{
    fr_tcp_record record = plan->record;
    if (!(plan->raw & RAW_LENGTH))
        record.length = (uint16_t)record.length;
    int64_t near = (int64_t)peer.next + (int16_t)record.offset;
    if (!(plan->raw & RAW_OFFSET))
        record.offset = near > 0 ? (uint64_t)near : 0;
    if (!(plan->raw & RAW_RECEIVED))
        record.received = lines_heard() - fr_min(lines_heard(), (uint16_t)record.received);
    line_queue_record(on, &record);
    peer.next = fr_min(record.offset + record.length, message_offset(STREAM_MESSAGES));
}

/* The receives are left to receive_messages(). */
static void act(input *in)
{
    action what = take_byte(in) % ACTIONS;
    unsigned shape = take_byte(in);
    if (what != ACT_TAG_RECEIVE && what != ACT_TAG_PROBE)
        victim_act(what, shape);
}

static void toggle_listening(void)
{
    if (peer.listener < 0) {
        listen_without_blocking();
    } else {
        close(peer.listener);
        peer.listener = -1;
    }
}

static void take_step(step_kind kind, line *on, input *in)
{
    greeting_plan greeting;
    record_plan record;
    uint16_t length;
    switch (kind) {
    case STEP_DIAL:
        dial(on);
        break;
    case STEP_ACCEPT:
        accept_call(on);
        break;
    case STEP_GREET:
        take(in, &greeting, sizeof greeting);
        if (on->fd >= 0)
            greet(on, &greeting);
        break;
    case STEP_RECORD:
        take(in, &record, sizeof record);
        if (on->fd >= 0)
            add_record(on, &record);
        break;
    case STEP_SEND:
        take(in, &length, sizeof length);
        line_send(on, length);
        break;
    case STEP_READ:
        line_read(on);
        break;
    case STEP_RESET:
    case STEP_CLOSE:
        line_close(on, kind == STEP_RESET);
        break;
    case STEP_HALF_CLOSE:
        shutdown(on->fd, SHUT_WR);
        break;
    case STEP_TOGGLE_LISTENING:
        toggle_listening();
        break;
    case STEP_WAIT:
        skip_time(FR_MILLISECOND << take_byte(in) % 16);
        break;
    case STEP_ANSWER_PROBE:
        answer_probe(on);
        break;
    default:
        act(in);
    }
}

/* The beginning and the end */

/* A call that is repeated while its link lives must not reach the application. */
static void decide(ucp_conn_request_h request, void *arg)
{
    (void)arg;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = request};
    require(!server.has_accepted || !is_alive(find_link()));
    if (server.has_accepted)
        require(ucp_listener_reject(server.listener, request) == UCS_OK);
    else
        require(victim_connect(params) == UCS_OK);
    server.has_accepted = true;
}

static void let_victim_listen(void)
{
    fr_sockaddr address = loopback(LISTENER_PORT);
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {&address.any, sizeof address.v4},
                                    .conn_handler.cb = decide};
    require(ucp_listener_create(victim.worker, &params, &server.listener) == UCS_OK);
}

static void let_victim_dial(void)
{
    peer_address address = forge_address(&peer.who, 1);
    fr_sockaddr place = loopback(PEER_PORT);
    ucp_ep_params_t call = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                            .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                            .sockaddr = {&place.any, sizeof place.v4}};
    bool calls = peer.scene & SCENE_LISTENER;
    require((calls ? victim_connect(call) : victim_connect_to(&address)) == UCS_OK);
    for (int waits = 0; lines[0].fd < 0; waits++) {
        require(waits < MOST_WAITS);
        poll(&(struct pollfd){peer.listener, POLLIN, 0}, 1, 1);
        accept_call(lines);
    }
    fr_opening opening;
    require(recv(lines[0].fd, &opening, sizeof opening, MSG_WAITALL) == sizeof opening);
    memcpy(peer.keys, opening.introduction.keys, sizeof peer.keys);
    lines[0].has_shown_key = true;
    if (calls)
        introduce(lines, FR_GREET_WELCOME, 0);
}

static void await_link(void)
{
    for (int waits = 0; !find_link() || find_link()->link.connecting; waits++) {
        require(waits < MOST_WAITS);
        if (waits)
            poll(NULL, 0, 1);
        let_victim_work();
    }
}

static void set_scene(unsigned scene)
{
    bool dials = !(scene & SCENE_VICTIM_DIALS);
    memset(&peer, 0, sizeof peer);
    memset(&server, 0, sizeof server);
    inbox.count = 0;
    peer.scene = scene;
    peer.who = (fr_identity){.id = 1,
                             .budget = 32 * FR_MIB,
                             .flags = scene & SCENE_FIXED_PORT ? FR_WORKER_FIXED_PORT : 0};
    for (line *each = lines; each < lines + LINES; each++)
        line_open(each, -1, false);
    listen_without_blocking();
    if (dials) {
        peer.keys[0] = fr_mix(UINT64_MAX);
        peer.keys[1] = fr_mix(UINT64_MAX - 1);
        if (scene & SCENE_LISTENER)
            let_victim_listen();
        say_hello(lines, FR_FIRST_GENERATION);
    } else {
        let_victim_dial();
    }
    peer.key = peer.keys[!dials];
    peer.victims_key = peer.keys[dials];
    lines_begin(peer.victims_key);
    await_link();

    peer_address address = forge_address(&peer.who, 1);
    require(victim.ep || victim_connect_to(&address) == UCS_OK);
    victim_take_key(REGION_PLAIN);
    find_link()->link.caps.local = !(scene & SCENE_FAR); /* the sandbox has only loopback */
}

/* What is still on its way may yet end the link, but nothing may leave it stuck. */
static void require_recovery(void)
{
    const fr_tcp_link *link = find_link();
    unsigned wanted = inbox.count + 1;
    if (!is_alive(link) || wanted > STREAM_MESSAGES || link->generation > INT32_MAX)
        return;
    uint64_t from = message_offset(inbox.count);
    dial(lines);
    greet(lines, &(greeting_plan){.kind = FR_GREET_RESUME, .generation = INT8_MAX});
    line_queue_record(lines, &(fr_tcp_record){.length = (uint32_t)(message_offset(wanted) - from),
                                              .offset = from});
    for (int waits = 0; inbox.count < wanted && is_alive(find_link()); waits++) {
        require(waits < MOST_WAITS);
        if (waits)
            poll(NULL, 0, 1);
        line_send(lines, SIZE_MAX);
        let_victim_work();
    }
}

/* Returns how many messages the steps delivered, or -1 if they ended the link. */
static int play(input *in)
{
    take_over_clock();
    victim_open();
    set_scene(take_byte(in));
    for (int steps = 0; in->left && steps < MOST_STEPS; steps++) {
        unsigned step = take_byte(in);
        step_kind kind = step % STEP_LINE % STEP_KINDS;
        line *on = &lines[step / STEP_LINE % LINES];
        take_step(kind, on, in);
        if (step & STEP_HOLDS)
            continue;
        if (kind == STEP_GREET || kind == STEP_RECORD)
            line_send(on, SIZE_MAX);
        let_victim_work();
    }
    let_victim_work();
    int delivered = is_alive(find_link()) ? (int)inbox.count : -1;
    require_recovery();

    close(peer.listener);
    for (line *each = lines; each < lines + LINES; each++) {
        line_read(each);
        line_close(each, true);
    }
    let_victim_work();
    ucp_request_cancel(victim.worker, inbox.request);
    ucp_request_free(inbox.request);
    inbox.request = NULL;
    if (server.listener)
        ucp_listener_destroy(server.listener);
    victim_close();
    return delivered;
}

void try_input(input *in)
{
    play(in);
}

/* Seeds */

static struct {
    uint8_t bytes[1024];
    size_t length;
} seed;

static void add(const void *bytes, size_t length)
{
    require(seed.length + length <= sizeof seed.bytes);
    memcpy(seed.bytes + seed.length, bytes, length);
    seed.length += length;
}

static void step(unsigned kind, unsigned on)
{
    add(&(uint8_t){(uint8_t)(kind + on * STEP_LINE)}, 1);
}

#define GREET(on, ...) \
    (step(STEP_GREET, on), add(&(greeting_plan){__VA_ARGS__}, sizeof(greeting_plan)))
#define RECORD(kind, on, ...) \
    (step(kind, on), add(&(record_plan){{__VA_ARGS__}, 0}, sizeof(record_plan)))

static void seed_action(action what, unsigned shape)
{
    step(STEP_ACT, 0);
    add((uint8_t[]){(uint8_t)what, (uint8_t)shape}, 2);
}

static void seed_accept(unsigned on)
{
    step(STEP_ACCEPT, on);
    step(STEP_ANSWER_PROBE, on);
}

static void seed_wait(uint8_t power)
{
    step(STEP_WAIT, 0);
    add(&power, 1);
}

/* The first 5000 bytes, which hold five messages, are cut short; and the victim is sending too. */
static void seed_cut(void)
{
    seed_action(ACT_STREAM_SEND, SIZE_70000);
    RECORD(STEP_RECORD + STEP_HOLDS, 0, .length = 5000);
    step(STEP_SEND, 0);
    add(&(uint16_t){1000}, sizeof(uint16_t));
    step(STEP_READ, 0);
}

static void seed_sending_again(unsigned on)
{
    RECORD(STEP_RECORD, on, .length = 30000, .offset = (uint16_t)-5000);
    step(STEP_READ, on);
}

static void seed_peer_resumes(void)
{
    seed_cut();
    step(STEP_DIAL, 1);
    GREET(1, .kind = FR_GREET_PROBE);
    GREET(1, .kind = FR_GREET_RESUME, .generation = 2);
    seed_sending_again(1);
}

static void seed_victim_resumes(void)
{
    seed_cut();
    step(STEP_RESET, 0);
    seed_accept(1);
    GREET(1, .kind = FR_GREET_WELCOME);
    seed_sending_again(1);
}

static void seed_both_resume(void)
{
    seed_cut();
    step(STEP_RESET, 0);
    step(STEP_DIAL, 1);
    GREET(1, .kind = FR_GREET_RESUME, .generation = -1);
    RECORD(STEP_RECORD, 1, .length = 4000, .offset = (uint16_t)-4500);
    seed_accept(2);
    GREET(2, .kind = FR_GREET_WELCOME);
    RECORD(STEP_RECORD, 2, .length = 30000, .offset = (uint16_t)-4500);
}

static void seed_hello_repeated(void)
{
    step(STEP_DIAL, 1);
    GREET(1, .kind = FR_GREET_HELLO, .generation = 2);
    RECORD(STEP_RECORD, 1, .length = 30000);
}

/* The later part comes first, by the rail. */
static void seed_striping(void)
{
    RECORD(STEP_RECORD, 1, .length = 20000, .offset = 9900);
    RECORD(STEP_RECORD, 0, .length = 9900, .offset = (uint16_t)-29900);
    seed_action(ACT_STREAM_SEND, SIZE_300000);
    seed_action(ACT_PUT, SIZE_300000);
    step(STEP_READ, 0);
    seed_wait(8);
    step(STEP_READ, 1);
}

static void seed_peer_adds_rail(void)
{
    RECORD(STEP_RECORD, 0, .length = 100);
    step(STEP_DIAL, 1);
    GREET(1, .kind = FR_GREET_RAIL, .path = 1);
    seed_striping();
}

static void seed_victim_adds_rail(void)
{
    RECORD(STEP_RECORD, 0, .length = 100, .paths = 1, .flows = 2);
    seed_accept(1);
    GREET(1, .kind = FR_GREET_WELCOME);
    seed_striping();
}

static void seed_impostors(void)
{
    const uint8_t kinds[] = {FR_GREET_RESUME, FR_GREET_RAIL};
    for (unsigned i = 0; i < 2 * fr_count_of(kinds); i++) {
        step(STEP_DIAL, 1);
        GREET(1, .kind = kinds[i / 2], .flaws = i % 2 ? WRONG_KEY : OWN_KEY, .path = 1,
              .generation = i / 2 ? 0 : 2);
        RECORD(STEP_RECORD, 1, .length = 5000, .offset = (uint16_t)-5000);
        step(STEP_READ, 1);
    }
}

static void seed_false_answer(void)
{
    step(STEP_RESET, 0);
    seed_accept(1);
    GREET(1, .kind = FR_GREET_WELCOME, .flaws = OWN_KEY);
    RECORD(STEP_RECORD, 1, .length = 5000);
}

static void seed_death(void)
{
    seed_cut();
    step(STEP_TOGGLE_LISTENING, 0);
    step(STEP_RESET, 0);
    seed_wait(9);
}

static void seed_goodbye(void)
{
    seed_action(ACT_CLOSE, 0);
    RECORD(STEP_RECORD, 0, .flags = FR_RECORD_GOODBYE);
}

/* Each is played first, since a seed that no longer did its job would leave the target blind. */
static void sow_one(unsigned scene, void (*conversation)(void), int messages)
{
    seed.length = 0;
    add(&(uint8_t){(uint8_t)scene}, 1);
    conversation();
    require(play(&(input){seed.bytes, seed.length}) == messages);
    seed_add(seed.bytes, seed.length);
    seed_end();
}

void write_seeds(void)
{
    enum {
        IN_30000_BYTES = 11,
        ENDED = -1,
    };
    for (unsigned role = 0; role <= SCENE_VICTIM_DIALS; role++) {
        sow_one(role, seed_peer_resumes, IN_30000_BYTES);
        sow_one(role | SCENE_LISTENER, seed_peer_resumes, IN_30000_BYTES);
        sow_one(role | SCENE_LISTENER, seed_victim_resumes, IN_30000_BYTES);
        sow_one(role | SCENE_HIDDEN, seed_peer_resumes, IN_30000_BYTES);
        sow_one(role | SCENE_RELAYED, seed_victim_resumes, IN_30000_BYTES);
        sow_one(role | SCENE_FIXED_PORT | SCENE_FAR, seed_victim_resumes, IN_30000_BYTES);
        sow_one(role, seed_both_resume, IN_30000_BYTES);
        sow_one(role, seed_impostors, 0);
        sow_one(role, seed_false_answer, ENDED);
        sow_one(role, seed_death, ENDED);
        sow_one(role, seed_goodbye, ENDED);
    }
    sow_one(0, seed_hello_repeated, IN_30000_BYTES);
    sow_one(SCENE_LISTENER, seed_hello_repeated, IN_30000_BYTES);
    sow_one(SCENE_FAR, seed_peer_adds_rail, IN_30000_BYTES);
    sow_one(SCENE_FAR | SCENE_VICTIM_DIALS, seed_victim_adds_rail, IN_30000_BYTES);
}
