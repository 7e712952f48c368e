/*
 * Links over TCP. After the greeting, each frame is preceded by the prefix of framing.h.
 *
 *   transport.c the transport's table
 *   link.c      creating, polling and closing links
 *   write.c     sending frames
 *   read.c      receiving them
 *   liveness.c  noticing a dead host, and delivering the last bytes after a close
 *   dial.c      connecting to a worker or a listener
 *   port.c      greetings, and the worker's listening sockets
 */
#ifndef FR_TRANSPORT_TCP_TCP_H
#define FR_TRANSPORT_TCP_TCP_H

#include "transport/accept_queue.h"
#include "transport/framing.h"
#include "transport/transport.h"

/* In a prefix: Nagle's algorithm may hold later frames back until this one is acknowledged. */
#define FR_TCP_ACK_SOON FR_PREFIX_MARK

/* A notice stands in place of a prefix, and is the first eight bytes of a greeting. */
static inline bool fr_tcp_is_notice(uint64_t prefix, fr_greeting_kind kind)
{
    return (uint32_t)prefix == FR_MAGIC && prefix >> 48 == kind;
}

typedef struct fr_tcp {
    fr_transport transport;
    fr_list hot;     /* links with recent traffic */
    fr_list stalled; /* links whose owners have refused a frame for now */
    char *buffer;    /* shared by all links; one that stalls takes it away */
    uint64_t last_review;

    fr_list ack_due; /* links that have read FR_TCP_ACK_SOON */
    fr_timer ack_timer;
    fr_list evicted; /* links that were accepted on the reserve of descriptors */
    fr_timer eviction_timer;

    fr_list in_flight; /* links that may have unacknowledged bytes */
    fr_timer liveness_timer;
    fr_list lingering; /* closed, with bytes still to deliver */
    fr_timer linger_timer;
    uint64_t linger_period;

    fr_admission (*admit)(fr_transports *transports, fr_link *link, const fr_greeting *hello);
    const fr_network *network;
    struct fr_tcp_port *ports;
    unsigned port_count;
    uint16_t last_foreign_version;
} fr_tcp;

typedef struct {
    fr_link link;
    fr_watch watch;
    fr_tcp *tcp;
    fr_list hot_node, stalled_node, ack_node, evicted_node;
    fr_list flight_node; /* in `in_flight`, or after the close in `lingering` */
    bool active;         /* it has had traffic since the last review */
    bool ended;
    int write_error;

    unsigned burst;      /* small writes in quick succession */
    unsigned burst_pass; /* all within this pass */
    uint64_t burst_end;
    bool flowing;     /* a long burst was pushed out at `burst_end` */
    bool gathering;   /* Nagle's algorithm is on, for the frames that the link has `taken` */
    uint64_t counted; /* such frames that have since been pushed and counted, ever */

    bool peer_may_be_full;                 /* this end dialled, and may yet get FR_GREET_FULL */
    uint64_t checked_at;                   /* when that was last looked for, by the coarse clock */
    uint64_t received, received_at_review; /* reads that brought something */
    uint64_t delivered; /* how many of the bytes `sent` have reached the peer's kernel */

    size_t carried; /* bytes in `carry`: too few to begin a frame */
    char carry[sizeof(uint64_t) + FR_MOST_PADDING + FR_FIRST_PIECE];
    char *unread; /* while stalled: the buffer, and what is left in it */
    size_t unread_from, unread_to;

    uint64_t silent_since;
    struct fr_tcp_dial *dial;
} fr_tcp_link;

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
/* FR_INCOMING_KNOWN means that a whole greeting of this version has arrived. */
fr_greet_result fr_tcp_read_greeting(fr_tcp *tcp, fr_incoming *incoming);
#define FR_CLOSED_TEXT "it has closed the connection or exited"
#define FR_FULL_TEXT "it has run out of descriptors; raise `ulimit -n` there"
#define FR_VERSION_TEXT 128
const char *fr_tcp_version_text(uint16_t theirs, char text[FR_VERSION_TEXT]);
bool fr_tcp_send_greeting(int fd, const fr_greeting *greeting);
void fr_tcp_send_goodbye(int fd);
void fr_tcp_answer(fr_tcp *tcp, int fd, fr_greeting_kind kind);

/* link.c */
int fr_tcp_socket(const fr_tcp *tcp, int family);
/* The link is `connecting` until it is given a socket, which it takes only on success. */
fr_tcp_link *fr_tcp_link_create(fr_tcp *tcp);
bool fr_tcp_link_start(fr_tcp_link *link, int fd);
/* Takes the socket back from a link that never had an owner, and frees the link. */
void fr_tcp_link_discard(fr_tcp_link *link);
void fr_tcp_link_end(fr_tcp_link *link, ucs_status_t status, const char *cause);
void fr_tcp_link_heat(fr_tcp_link *link);
/* The transport's operations of the same names. */
unsigned fr_tcp_poll(fr_transport *transport);
unsigned fr_tcp_review(fr_transport *transport, uint64_t now);
bool fr_tcp_peek(fr_transport *transport);

static inline fr_poller *fr_tcp_poller(const fr_tcp_link *link)
{
    return &link->tcp->transport.transports->poller;
}

/* write.c: the link's operations of the same names. */
bool fr_tcp_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length);
unsigned fr_tcp_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst);
void fr_tcp_write_ahead(fr_link *base, const fr_frame *frame);

/* read.c */
void fr_tcp_send_acks(fr_timer *timer);
unsigned fr_tcp_link_read(fr_tcp_link *link);
/* Delivers a stalled link's frames again, and says whether any was taken. */
bool fr_tcp_link_resume(fr_tcp_link *link);

/* liveness.c */
void fr_tcp_keep_alive(const fr_tcp *tcp, int fd);
void fr_tcp_watch_in_flight(fr_tcp_link *link);
/* Bytes that the peer's kernel has yet to acknowledge. */
size_t fr_tcp_unacknowledged(int fd);
/* The link's operation. The second fixes its answer for good, before the socket is closed. */
bool fr_tcp_has_delivered(fr_link *base, uint64_t sent);
void fr_tcp_freeze_delivered(fr_tcp_link *link, ucs_status_t status);
/* Closes the socket and frees the link, once that can lose nothing. */
void fr_tcp_linger(fr_tcp_link *link);
void fr_tcp_check_liveness(fr_timer *timer);
void fr_tcp_check_lingering(fr_timer *timer);
void fr_tcp_liveness_fini(fr_tcp *tcp);

/* dial.c. A link that cannot connect ends, later, with UCS_ERR_UNREACHABLE or REJECTED. */
ucs_status_t fr_tcp_dial(fr_tcp *tcp, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p);
/* `local` is the address to call from if it has a family, and is set to the one used. */
ucs_status_t fr_tcp_call(fr_tcp *tcp, const fr_sockaddr *server, fr_sockaddr *local,
                         const fr_greeting *call, fr_link **link_p);
void fr_tcp_dial_cancel(fr_tcp_link *link);

#endif
