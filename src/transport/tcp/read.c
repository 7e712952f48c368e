/* Receiving frames. A long body is read straight into its destination, the owner's window. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define BUFFER_SIZE (64 * FR_KIB)
#define DIRECT_FROM (4 * FR_KIB) /* a shorter window is not worth a read of its own */
#define READ_AHEAD ((size_t)256) /* after a long frame, the next is likely to be long too */

/* Long enough for a sender that is still in its burst to gather hundreds of frames. */
#define ACKNOWLEDGE_AFTER (500 * FR_MICROSECOND)

enum {
    READS_PER_TURN = 8,

    /* Values of TCP_QUICKACK. The second sends what is due, and delays the next again. */
    DELAY_ACKS = 0,
    ACK_ONCE = 2,
};

/* Acknowledging frames, so that the peer's kernel sends those that it has gathered: see write.c */

void fr_tcp_send_acks(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, ack_timer);
    while (!fr_list_empty(&tcp->ack_due)) {
        const fr_tcp_link *link = fr_list_pop(&tcp->ack_due, fr_tcp_link, ack_node);
        fr_socket_option(link->watch.fd, IPPROTO_TCP, TCP_QUICKACK, ACK_ONCE);
    }
}

/* Left to itself, the kernel would acknowledge either every packet or only after 40 ms. */
static FR_NOINLINE void acknowledge_soon(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    fr_socket_option(link->watch.fd, IPPROTO_TCP, TCP_QUICKACK, DELAY_ACKS);
    fr_list_append(&tcp->ack_due, &link->ack_node);
    fr_timer_ensure(fr_tcp_poller(link), &tcp->ack_timer, ACKNOWLEDGE_AFTER);
}

/* A reply must not reach the owner before it has learnt that its request was written. */
static void count_taken_frames(fr_tcp_link *link)
{
    uint64_t goal = link->counted + link->link.taken, before;
    do {
        before = link->counted;
        link->link.events->written(link->link.owner);
    } while (link->counted < goal && link->counted != before);
}

/* Ends */

static void report_end(fr_tcp_link *link, int error)
{
    error = error ? error : link->write_error;
    if (!error || error == ECONNRESET || error == EPIPE)
        fr_tcp_link_end(link, UCS_ERR_CONNECTION_RESET, FR_CLOSED_TEXT);
    else
        fr_tcp_link_end(link, UCS_ERR_ENDPOINT_TIMEOUT, fr_errno_text(error));
}

/* In place of a prefix, a peer may say that it has closed the link, or turned it away. */
static FR_NOINLINE void handle_notice(fr_tcp_link *link, const char *bytes)
{
    char cause[FR_VERSION_TEXT];
    uint64_t notice;
    memcpy(&notice, bytes, sizeof notice);
    uint16_t version = (uint16_t)(notice >> 32);
    if (fr_tcp_is_notice(notice, FR_GREET_GOODBYE)) {
        link->link.peer_left = true;
        report_end(link, ECONNRESET);
    } else if (fr_tcp_is_notice(notice, FR_GREET_FULL)) {
        fr_tcp_link_end(link, UCS_ERR_EXCEEDS_LIMIT, FR_FULL_TEXT);
    } else if (!fr_tcp_is_notice(notice, FR_GREET_REFUSE)) {
        fr_tcp_link_end(link, UCS_ERR_IO_ERROR, "it sent a malformed frame");
    } else if (version == FR_WIRE_VERSION) {
        fr_tcp_link_end(link, UCS_ERR_UNREACHABLE, "it is gone, and another has its port");
    } else {
        fr_tcp_link_end(link, UCS_ERR_UNSUPPORTED, fr_tcp_version_text(version, cause));
    }
}

/* Frames */

/* Hands bytes to the owner. Returns where it refused a frame, or `to`. */
static size_t deliver(fr_tcp_link *link, const char *bytes, size_t from, size_t to)
{
    uint64_t prefixes = 0;
    fr_stream_stop stop = fr_framing_deliver(&link->link, bytes, &from, to, &prefixes);
    if ((prefixes & FR_TCP_ACK_SOON) && !fr_list_linked(&link->ack_node))
        acknowledge_soon(link);
    if (fr_unlikely(stop == FR_STREAM_REFUSED))
        return from;
    if (fr_unlikely(stop == FR_STREAM_FOREIGN)) {
        handle_notice(link, bytes + from);
    } else if (from < to) {
        link->carried = to - from;
        fr_assert(link->carried <= sizeof link->carry);
        memcpy(link->carry, bytes + from, link->carried);
    }
    return to;
}

static void stall(fr_tcp_link *link, size_t from, size_t to)
{
    fr_assert(!link->unread);
    link->unread = link->tcp->buffer;
    link->tcp->buffer = NULL;
    link->unread_from = from;
    link->unread_to = to;
    fr_list_append(&link->tcp->stalled, &link->stalled_node);
}

bool fr_tcp_link_resume(fr_tcp_link *link)
{
    size_t from = link->unread_from;
    link->unread_from = deliver(link, link->unread, from, link->unread_to);
    if (link->unread_from < link->unread_to)
        return link->unread_from != from;
    fr_list_detach(&link->stalled_node);
    free(link->unread);
    link->unread = NULL;
    return true;
}

typedef enum {
    READ_NOTHING,
    READ_ALL,
    READ_SOME, /* the socket may hold more */
} read_outcome;

static read_outcome read_once(fr_tcp_link *link, char *buffer)
{
    size_t room = link->link.frame_left;
    void *window = room >= DIRECT_FROM ? link->link.events->window(link->link.owner, &room) : NULL;
    if (!window || room < DIRECT_FROM)
        room = 0;

    size_t carried = link->carried;
    fr_assert(!carried || !link->link.frame_left);
    size_t spare = room && room == link->link.frame_left ? READ_AHEAD : BUFFER_SIZE - carried;
    ssize_t got;
    if (room) {
        struct iovec parts[] = {{window, room}, {buffer, spare}};
        got = recvmsg(link->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    } else {
        got = recv(link->watch.fd, buffer + carried, spare, 0);
    }
    int error = got < 0 ? errno : 0;
    size_t placed = got > 0 ? fr_min((size_t)got, room) : 0;
    if (window)
        fr_framing_continue(&link->link, NULL, placed);
    if (fr_errno_is_transient(error))
        return READ_NOTHING;
    if (link->link.taken)
        count_taken_frames(link);
    if (got <= 0) {
        report_end(link, error);
        return READ_ALL;
    }

    fr_tcp_link_heat(link);
    link->received++;
    link->peer_may_be_full = false;
    fr_copy(buffer, link->carry, carried);
    link->carried = 0;
    size_t end = carried + (size_t)got - placed;
    size_t stopped = deliver(link, buffer, 0, end);
    if (stopped < end)
        stall(link, stopped, end);
    return (size_t)got == room + spare ? READ_SOME : READ_ALL;
}

/* The reads are limited, so that one fast peer starves neither the others nor the application. */
unsigned fr_tcp_link_read(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    unsigned reads = 0;
    while (reads < READS_PER_TURN && !link->unread && !link->ended &&
           (tcp->buffer || (tcp->buffer = malloc(BUFFER_SIZE)))) {
        read_outcome outcome = read_once(link, tcp->buffer);
        reads += outcome != READ_NOTHING;
        if (outcome != READ_SOME)
            break;
    }
    return reads;
}
