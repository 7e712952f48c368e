/*
 * Links over TCP. A link is a stream of frames each way (framing.h), which outlives the connections
 * that carry it (wire.h). Those are its flows: the main one, and rails that share long frames.
 *
 *   transport.c   the transport's table
 *   link.c        creating, polling and closing links
 *   dial.c        making a link to a worker or a listener
 *   port.c        greetings, and the worker's listening sockets
 *   ending.c      ending a link whose peer has gone, once all has been read
 *   linger.c      delivering the last bytes after a close
 *
 *   write.c       frames into the stream
 *   output.c      the stream into flows; resend.c keeps what may be needed again
 *   read.c        flows into the stream, and that into frames
 *   flow.c        one connection, and how much of what it was given has arrived
 *
 *   peer.c        where the peer of a link can be found again; redial.c connects there
 *   liveness.c    noticing silence; interfaces.c notices an interface that goes down
 *   resume.c      looking for the peer after a fault; generation.c goes on from there
 *   rails.c       adding flows; stripe.c shares the work between them
 */
#ifndef FR_TRANSPORT_TCP_TCP_H
#define FR_TRANSPORT_TCP_TCP_H

#include "transport/accept_queue.h"
#include "transport/tcp/resend.h"
#include "transport/tcp/wire.h"
#include "transport/transport.h"

/* The length of a body from which it is striped. */
#define FR_STRIPE_FROM (64 * FR_KIB)

enum {
    FR_MOST_FLOWS_PER_PATH = 8,
    FR_MOST_FLOWS = 32, /* of one link */
    FR_KEY_CHAINS = 128,
    FR_GOODBYES_REMEMBERED = 64,
};

typedef struct fr_tcp {
    fr_transport transport;
    fr_list hot;     /* links with recent traffic */
    fr_list stalled; /* links with work that no descriptor announces, such as a refused frame */
    char *buffer;    /* shared by all flows; one that cannot empty it takes it away */
    fr_resend_pool resend_pool;
    uint64_t last_review;

    fr_list ack_due; /* links that have read FR_TCP_ACK_SOON */
    fr_timer ack_timer;
    fr_list evicted; /* links that were accepted on the reserve of descriptors */
    fr_timer eviction_timer;

    fr_list supervised; /* links that liveness.c has to look at */
    fr_timer liveness_timer;
    fr_list lingering; /* closed, with bytes still to deliver */
    fr_backoff linger_timer;
    fr_watch interfaces; /* a netlink socket, once some link has another way to go */
    unsigned rail_count;

    fr_list by_key[FR_KEY_CHAINS];             /* the links that a peer may join */
    uint64_t goodbyes[FR_GOODBYES_REMEMBERED]; /* the peers' keys of the last ones closed */
    unsigned goodbye_count;

    fr_admission (*admit)(fr_transports *transports, fr_link *link, const fr_greeting *hello);
    const fr_network *network;
    struct fr_tcp_port *ports;
    unsigned port_count;
    uint16_t last_foreign_version;
    bool stopping; /* it takes no new links */
} fr_tcp;

typedef struct fr_tcp_link fr_tcp_link;

/* A stretch of the stream that one flow was given, and where it ends among that flow's bytes. */
typedef struct {
    fr_list node;
    uint64_t begin, end, flow_end;
    bool has_gaps; /* there was no memory to start another */
} fr_run;

/* The kernel's totals for a flow. */
typedef struct {
    uint64_t acknowledged;
    uint64_t busy;    /* the time for which it has had bytes to deliver... */
    uint64_t sending; /* ...and the receiver had room for them */
} fr_flow_counts;

/* One connection of a link. */
typedef struct {
    fr_watch watch;
    fr_tcp_link *link;
    fr_list node;
    fr_tcp_position position;
    const fr_interface *interface; /* that has its address here, or null */
    int error;                     /* the errno with which it has failed */
    bool current;                  /* it is of the generation that is being written to */
    bool awaits_key;               /* this end joined it, and the peer has yet to answer */
    bool sends_early;              /* it does not wait for that: see needs_probe() */
    bool shut;                     /* this end has shut it down, for writing at least... */
    bool has_fin;                  /* ...and the kernel was still able to queue a FIN */

    struct {
        union {
            fr_tcp_record record;
            fr_greeting answer;
        } head;
        size_t have;     /* of the head */
        bool open;       /* the head is whole, and the next two say what is left of its record */
        uint64_t offset; /* in the stream */
        size_t left;
        bool is_past_first;  /* its first record has been taken */
        bool ready, drained; /* the socket may have something; it will never have more */
        char *unread;        /* a buffer that it could not empty, and what is left in that */
        size_t unread_from, unread_to;
    } in;

    struct {
        fr_tcp_record head;
        size_t head_left, left; /* of the record being written */
        bool full;              /* the link waits for room in it */
        uint64_t written;       /* bytes so far, with the heads */
        fr_run run;             /* the latest */
        fr_list runs;           /* earlier ones that may be unacknowledged */
    } out;

    unsigned doubts; /* how often in a row liveness.c has found it unanswered */
    bool interface_down;

    struct {         /* stripe.c */
        double rate; /* in bytes per second, or zero if unknown */
        fr_flow_counts latest, at_sample, at_trial;
    } speed;
} fr_flow;

/* An address at which a link's peer listens. */
typedef struct {
    fr_route address;
    bool trusted;  /* it is known to lead to the peer's host, so a refusal there means something */
    bool must_ask; /* even then another process could come to have its port, so it is probed */
    bool refused;  /* the last attempt was */
    bool dropped;  /* or was closed with no answer, as by a proxy that has nobody behind it */
    const fr_interface *source;      /* to call it from, or null: see fr_tcp_find_sources() */
    uint64_t retry_at, retry_period; /* as a rail */
} fr_peer_route;

struct fr_tcp_link {
    fr_link link; /* whose `sent` is the length of the outgoing stream */
    fr_tcp *tcp;
    fr_flow *main; /* null while it is connecting, or has lost its flows */
    fr_list flows; /* with those of earlier generations, which are only read */
    uint64_t generation, highest_generation;
    unsigned flows_ever;
    fr_list hot_node, stalled_node, ack_node, evicted_node, supervised_node, linger_node, key_node;
    bool active;  /* it has had traffic since the last review */
    bool untidy;  /* something has happened that fr_tcp_link_read() must act on */
    bool closed;  /* it has no owner any more */
    bool ended;   /* nor anything more to deliver */
    bool dialled; /* this end made it */
    bool relayed; /* its addresses are translated, by NAT or by a proxy, which look the same */
    bool hidden;  /* this end dialled from behind NAT, so the peer cannot dial it */

    struct {
        uint64_t next;      /* the offset to write next: less than `sent` after a fault */
        uint64_t delivered; /* all before this is acknowledged, and is not being sent again */
        uint64_t confirmed; /* the peer has said that it has all before this */
        fr_flow *flow;      /* the one whose record is part written */

        /* When this end began a generation that the peer has yet to answer; or zero. The other two
         * say how far the stream had been acknowledged, and transmitted, before that. */
        uint64_t unanswered_since, certain, transmitted;
        fr_resend_queue kept;
    } out;

    struct {
        uint64_t received; /* the offset that is due */
        uint64_t told;     /* as far as the peer has been told so */
        uint64_t reviewed; /* `received`, when a timer last looked whether the link is quiet */
        unsigned gap_reviews;
        size_t carried; /* bytes in `carry`: too few to begin a frame */
        char carry[FR_PREFIX_SIZE + FR_MOST_PADDING + FR_FIRST_PIECE];
    } in;

    unsigned burst;      /* small writes in quick succession */
    unsigned burst_pass; /* all within this pass */
    uint64_t burst_end;
    bool flowing;   /* a long burst was pushed out at `burst_end` */
    bool gathering; /* Nagle's algorithm is on, for the frames that the link has `taken` */

    uint64_t received_when_evicting; /* at the last review of that: see port.c */
    bool peer_may_be_full;           /* this end dialled, and may yet get FR_GREET_FULL */
    uint64_t checked_at;             /* when that was last looked for, by the coarse clock */

    struct {
        uint64_t id;
        uint64_t key, our_key; /* each end shows its own to join the link */
        uint32_t probe_secret;
        bool has_sources;
        unsigned route_count;
        fr_peer_route *routes; /* best first */
    } peer;
    fr_list attempts; /* redial.c */
    struct fr_tcp_dial *dial;

    struct {                    /* resume.c */
        const char *cause;      /* null while all is well */
        uint64_t patience;      /* it may be without a flow for so long; zero until one is lost */
        uint64_t waited, since; /* how much of that has gone, and from when the rest counts */
        uint64_t resumed_at, delivered; /* when the last generation began, and how things stood */
        uint64_t round_trip;
        unsigned retries, resumes;
        int error;        /* of the flow that was lost; zero if the peer is presumed to have gone */
        bool is_old;      /* it may have come longer ago than the peer would wait */
        fr_backoff timer; /* for the rounds of dialling; and once it is ending, for draining */
    } fault;

    struct { /* liveness.c */
        uint64_t since, delivered, reviews;
    } silence;

    struct { /* ending.c: how it will end, once its flows have nothing more to give */
        ucs_status_t status;
        const char *cause; /* or null, if that is the peer's `version` */
        uint16_t version;
        bool at_once;
    } ending;

    struct {                  /* rails.c */
        uint8_t paths, flows; /* the most that either end has wanted */
        uint64_t review_at;
    } rails;

    struct {           /* stripe.c */
        uint8_t flows; /* to use on each path */
        unsigned usable, warming;
        double rate_before; /* with half as many, while a trial is under way */
        uint64_t sample_at, trial_at, trial_period;
    } stripe;
};

static inline fr_flow *fr_flow_at(const fr_list *node)
{
    return fr_container_of(node, fr_flow, node);
}

/* Whether its next bytes must wait for those of another flow. A closed link discards them all. */
static inline bool fr_flow_is_ahead(const fr_flow *flow)
{
    return flow->in.open && flow->in.offset > flow->link->in.received && !flow->link->closed;
}

static inline bool fr_flow_is_in_mid_record(const fr_flow *flow)
{
    return flow->out.head_left || flow->out.left;
}

/* Whether it is that of a rail or a witness, and not of a generation's main flow. */
static inline bool fr_tcp_is_further(fr_tcp_position position)
{
    return position.path || position.place;
}

static inline bool fr_flow_is_witness(const fr_flow *flow)
{
    return flow->position.place == FR_WITNESS_PLACE;
}

static inline bool fr_tcp_has_one_flow(const fr_tcp_link *link)
{
    return link->main && link->flows.next == link->flows.prev;
}

static inline fr_poller *fr_tcp_poller(const fr_tcp_link *link)
{
    return &link->tcp->transport.transports->poller;
}

static inline const fr_settings *fr_tcp_settings(const fr_tcp_link *link)
{
    return link->tcp->transport.transports->settings;
}

/* transport.c */

static inline fr_tcp *fr_tcp_of(const fr_transports *transports)
{
    return (fr_tcp *)fr_transport_find(transports, &fr_tcp_transport);
}

/* If so, a TCP link between them is only the control connection of a link over the fabric. */
static inline bool fr_both_have_fabric(const fr_transports *transports, const fr_identity *peer)
{
    return transports->self.flags & peer->flags & FR_WORKER_OFI;
}

static inline bool fr_both_allow_tcp(const fr_transports *transports, const fr_identity *peer)
{
    return !((transports->self.flags | peer->flags) & FR_WORKER_NO_TCP);
}

/* Why no interface is usable, or null. */
const char *fr_tcp_network_obstacle(const fr_network *network);

/* Why none of the peer's addresses is worth trying, or null. UCX_TLS plays no part. */
const char *fr_tcp_route_obstacle(const fr_transports *transports, const fr_contact *peer);

/* port.c */
ucs_status_t fr_tcp_listen(fr_tcp *tcp);
void fr_tcp_close(fr_transport *transport);
void fr_tcp_review_evicted(fr_timer *timer);
/* Takes in the connections that are waiting at the worker's ports, without waiting for epoll. */
void fr_tcp_accept_now(fr_tcp *tcp);
/* FR_INCOMING_KNOWN means that a whole greeting of this version has arrived. */
fr_greet_result fr_tcp_read_greeting(fr_tcp *tcp, fr_incoming *incoming);
/* Deals with a greeting that asks for no new link. */
fr_greet_result fr_tcp_greet_other(fr_tcp *tcp, fr_incoming *incoming);
#define FR_CLOSED_TEXT "it has closed the connection or exited"
#define FR_FULL_TEXT "it has run out of descriptors; raise `ulimit -n` there"
#define FR_VERSION_TEXT 128
const char *fr_tcp_version_text(uint16_t theirs, char text[FR_VERSION_TEXT]);
/* A socket that has sent little or nothing takes a greeting whole, with any introduction. */
bool fr_tcp_send_greeting(int fd, const void *greeting, size_t length);
void fr_tcp_send_goodbye(int fd);
void fr_tcp_answer(fr_tcp *tcp, int fd, fr_greeting_kind kind);

/* link.c */
int fr_tcp_socket(const fr_tcp *tcp, int family);
/* The link is `connecting` until it is given a socket, which it takes only on success. */
fr_tcp_link *fr_tcp_link_create(fr_tcp *tcp);
bool fr_tcp_link_start(fr_tcp_link *link, int fd, uint64_t generation);
/* Takes the socket back from a link that never had an owner, and frees the link. */
void fr_tcp_link_discard(fr_tcp_link *link);
/* Tells the owner; or frees the link, if it has been closed. */
void fr_tcp_link_end(fr_tcp_link *link, ucs_status_t status, const char *cause);
void fr_tcp_link_free(fr_tcp_link *link);
void fr_tcp_link_heat(fr_tcp_link *link);
/* Has the next pass call fr_tcp_link_read(), which alone frees flows and ends a started link. */
void fr_tcp_link_nudge(fr_tcp_link *link);
/* The transport's operations of the same names. */
unsigned fr_tcp_poll(fr_transport *transport);
unsigned fr_tcp_review(fr_transport *transport, uint64_t now);
bool fr_tcp_peek(fr_transport *transport);

/* linger.c */
/* Frees a closed link, once that can lose nothing. */
void fr_tcp_linger(fr_tcp_link *link);
/* Takes that as far as it can go now. Returns true if it has freed the link. */
bool fr_tcp_finish_closing(fr_tcp_link *link);
void fr_tcp_finish_lingering(fr_tcp *tcp);

/* write.c: the link's operations of the same names. */
bool fr_tcp_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length);
unsigned fr_tcp_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst);
void fr_tcp_write_ahead(fr_link *base, const fr_frame *frame);
/* Sends a short frame, now or when it can. For an owner that has no queue, and sends few. */
bool fr_tcp_post(fr_tcp_link *link, const void *data, size_t length);

/* output.c */

/* The stream's next bytes. The first part is left empty, for the head of a record. */
typedef struct {
    struct iovec parts[2 * FR_WRITE_BATCH + 3];
    bool lent[2 * FR_WRITE_BATCH + 3];
    unsigned count;
    size_t length;
    unsigned paths; /* that they may be striped over; zero if they are not worth it */
} fr_tcp_bytes;

/* Writes some of them, and returns how many. The link is `blocked` if it can take no more. */
size_t fr_tcp_output(fr_tcp_link *link, fr_tcp_bytes *bytes);
/* Adds them all to the stream, to be written when the link can go on. False without memory. */
bool fr_tcp_defer(fr_tcp_link *link, const fr_tcp_bytes *bytes);
/* Sends an empty record, if the flow is between records and has room. */
bool fr_tcp_send_empty(fr_flow *flow, uint8_t flags);
/* Writes what is kept and due, and then unblocks the link. */
void fr_tcp_catch_up(fr_tcp_link *link);
/* Notes how far the link's flows have got, and writes no more to them. */
void fr_tcp_stop_writing(fr_tcp_link *link);
/* The same, and goes back to the first byte that may not have arrived. False if that is gone. */
bool fr_tcp_rewind(fr_tcp_link *link);
void fr_tcp_note_confirmation(fr_tcp_link *link, uint64_t received);
/* Asks the kernel what has arrived, and forgets that. */
void fr_tcp_update_delivered(fr_tcp_link *link);
/* Fixes the answer of `has_delivered` for good, before the flows are closed. */
void fr_tcp_freeze_delivered(fr_tcp_link *link, ucs_status_t status);
/* The link's operations of the same names. */
bool fr_tcp_has_delivered(fr_link *base, uint64_t sent);
bool fr_tcp_give_back(fr_link *base, uint64_t sent, bool at_once);

/* read.c */
void fr_tcp_send_acks(fr_timer *timer);
/* Delivers what is due, and acts on whatever has happened to the link. May free a closed one. */
unsigned fr_tcp_link_read(fr_tcp_link *link);

/* flow.c */
/* Takes the socket only on success. Failure sets errno. */
fr_flow *fr_flow_add(fr_tcp_link *link, int fd, fr_tcp_position position);
void fr_flow_close(fr_flow *flow);
/* Has epoll watch for what the flow can use now. */
void fr_flow_watch(fr_flow *flow);
void fr_flow_fail(fr_flow *flow, int error);
void fr_flow_shut(fr_flow *flow, int how);
/* Lets nothing more in. What its socket holds is still read, and then it is closed. */
void fr_flow_retire(fr_flow *flow);
/* The flow has just been given these bytes of the stream. */
void fr_flow_note_written(fr_flow *flow, uint64_t offset, size_t length);
/* No byte of the stream that it has yet to deliver, or to transmit, lies before these. */
uint64_t fr_flow_first_undelivered(fr_flow *flow);
uint64_t fr_flow_first_untransmitted(const fr_flow *flow);
/* Bytes that the peer's kernel has yet to acknowledge. */
size_t fr_tcp_unacknowledged(int fd);
int fr_tcp_socket_error(int fd);

/* peer.c */
/* What to say about this end of a connection. The keys are the caller's to fill in. */
fr_introduction fr_tcp_introduce(const fr_tcp *tcp, int fd);
/* Gives the link its keys, by which the peer can find it from now on. */
void fr_tcp_set_keys(fr_tcp_link *link, const uint64_t keys[2]);
fr_tcp_link *fr_tcp_find(fr_tcp *tcp, uint64_t key);
/* For a started link. The first route is the one that it uses. */
void fr_tcp_learn_routes(fr_tcp_link *link, const fr_identity *peer, uint32_t probe_secret,
                         const fr_route *routes, unsigned count);
/* The same, from the peer's own words. */
void fr_tcp_meet(fr_tcp_link *link, const fr_opening *opening);
void fr_tcp_find_sources(fr_tcp_link *link);

/* redial.c */

/* Takes a connection to the peer; or a negative `fd`, and then the route may be `refused`. */
typedef void (*fr_redial_done)(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed);

/*
 * Calls `done` later; if it fails at once, it only says whether the route is `refused`. Without
 * `probes`, whoever accepts will do.
 */
void fr_redial_start(fr_tcp_link *link, fr_peer_route *route, bool probes, fr_redial_done done);
void fr_redial_cancel(fr_tcp_link *link);
/*
 * Gives up on attempts that the peer's kernel has ignored for so long, without calling `done`. This
 * kernel would try ever more rarely, and so be late to find a path that has come back.
 */
#define FR_LONGEST_UNANSWERED (1500 * FR_MILLISECOND)
void fr_redial_expire(fr_tcp_link *link, uint64_t age);
/* How many attempts are under way on this route; and whether one waits for the peer's program. */
unsigned fr_redial_count(const fr_tcp_link *link, const fr_peer_route *route);
bool fr_redial_is_waiting(const fr_tcp_link *link, const fr_peer_route *route);
/* Makes such a connection a flow, and greets the peer on it. On failure the socket is closed. */
fr_flow *fr_redial_join(fr_tcp_link *link, int fd, fr_greeting_kind kind, fr_tcp_position position);
/* The other end of that. Without `answers`, the peer expects no key. */
fr_flow *fr_redial_accept(fr_tcp_link *link, fr_incoming *incoming, fr_tcp_position position,
                          bool answers);

/* resume.c */
/* Acts on flows that have failed or been drained, and ends the link if it is time. */
void fr_tcp_link_tidy(fr_tcp_link *link);
/* Looks for another way to the peer, while going on with the flows that the link has. */
void fr_tcp_suspect(fr_tcp_link *link, const char *cause);
void fr_tcp_stop_resuming(fr_tcp_link *link);
/* Whether the peer's kernel has accepted a redial that its program has yet to answer. */
bool fr_tcp_peer_is_busy(const fr_tcp_link *link);
/* A FIN may also come from a proxy, or from a peer that has moved to another flow. */
bool fr_tcp_fin_is_final(const fr_tcp_link *link);

/* generation.c */
/* Makes a flow that has just joined the main one. */
void fr_tcp_switch_to(fr_flow *flow);
/* The peer has answered on a flow that this end joined. */
void fr_tcp_on_answer(fr_flow *flow);
/* The peer has begun a generation. */
fr_greet_result fr_tcp_on_resume(fr_tcp_link *link, fr_incoming *incoming, uint64_t generation);

/* ending.c */
/* Has the link end when all that has arrived is delivered; or `at_once`. `cause` must last. */
void fr_tcp_conclude(fr_tcp_link *link, ucs_status_t status, const char *cause, bool at_once);
void fr_tcp_conclude_gone(fr_tcp_link *link);
/* Whether it has no conclusion, or one that a call from the peer would undo. */
bool fr_tcp_may_go_on(const fr_tcp_link *link);
void fr_tcp_end_when_drained(fr_tcp_link *link);

/* rails.c */
/* A long frame is being sent or received, whose sender would use so many paths and flows. */
void fr_tcp_want_rails(fr_tcp_link *link, unsigned paths, unsigned flows);
/* For a generation that both ends have: opens its witness, if the link is `hidden`. */
void fr_tcp_call_witness(fr_tcp_link *link);
fr_greet_result fr_tcp_on_rail(fr_tcp_link *link, fr_incoming *incoming, fr_tcp_position position);

/* stripe.c: which flow is to have the next bytes of a long frame, and how many of `*length`. */
fr_flow *fr_tcp_choose_flow(fr_tcp_link *link, unsigned paths, size_t *length);

/* liveness.c */
#define FR_SILENT_TEXT "its host has stopped answering (see UCX_KEEPALIVE_INTERVAL)"
#define FR_WENT_SILENT_TEXT "its path had gone silent"
/* For how long a host may leave a connection unanswered. */
uint64_t fr_tcp_silence_limit(const fr_tcp *tcp);
void fr_tcp_keep_alive(const fr_tcp *tcp, int fd);
void fr_tcp_supervise(fr_tcp_link *link);
void fr_tcp_check_liveness(fr_timer *timer);
bool fr_tcp_is_suspect(const fr_tcp_link *link);
/* Whether the link waits for bytes that none of its flows can bring. */
bool fr_tcp_has_gap(const fr_tcp_link *link);
/* Also says for how long nothing has come from the peer's kernel. */
uint64_t fr_tcp_round_trip(int fd, uint64_t *unheard);

/* interfaces.c */
void fr_tcp_watch_interfaces(fr_tcp *tcp);

/* dial.c. A link that cannot connect ends, later, with UCS_ERR_UNREACHABLE or REJECTED. */
ucs_status_t fr_tcp_dial(fr_tcp *tcp, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p);
/* `local` is the address to call from if it has a family, and is set to the one used. */
ucs_status_t fr_tcp_call(fr_tcp *tcp, const fr_sockaddr *server, fr_sockaddr *local,
                         const fr_greeting *call, fr_link **link_p);
void fr_tcp_dial_cancel(fr_tcp_link *link);
/* Whether the connection that carried the link's opening has something to be read. */
bool fr_tcp_dial_has_news(const fr_tcp_link *link);

#endif
