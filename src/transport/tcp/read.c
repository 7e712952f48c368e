/*
 * Receiving. Records are taken in the stream's order, from whichever flow has the next one, and
 * bytes that have been seen before are dropped. A flow that is ahead is left unread, so its socket
 * is the buffer for reordering. A long body is read straight into the owner's window.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define HEADROOM ((size_t)192) /* in front of the buffer, where a carry can join what follows */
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
        if (link->main)
            fr_socket_option(link->main->watch.fd, IPPROTO_TCP, TCP_QUICKACK, ACK_ONCE);
    }
}

/* Left to itself, the kernel would acknowledge either every packet or only after 40 ms. */
static FR_NOINLINE void acknowledge_soon(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    fr_socket_option(link->main->watch.fd, IPPROTO_TCP, TCP_QUICKACK, DELAY_ACKS);
    fr_list_append(&tcp->ack_due, &link->ack_node);
    fr_timer_ensure(fr_tcp_poller(link), &tcp->ack_timer, ACKNOWLEDGE_AFTER);
}

static void refuse_malformed(fr_tcp_link *link)
{
    fr_tcp_conclude(link, UCS_ERR_IO_ERROR, "it sent a malformed frame", true);
}

/* The stream into frames */

/* Hands the owner the bytes that are due, and returns how many it has taken. */
static size_t deliver(fr_tcp_link *link, char *bytes, size_t length)
{
    size_t carried = link->in.carried, at = 0, end = carried + length;
    char *joined = bytes - carried;
    if (carried)
        memcpy(joined, link->in.carry, carried);
    uint64_t prefixes = 0;
    fr_stream_stop stop = fr_framing_deliver(&link->link, joined, &at, end, &prefixes);
    if ((prefixes & FR_TCP_ACK_SOON) && !fr_list_linked(&link->ack_node) && link->main)
        acknowledge_soon(link);
    if (fr_unlikely(stop == FR_STREAM_FOREIGN)) {
        refuse_malformed(link);
        return length;
    }
    if (fr_unlikely(stop == FR_STREAM_REFUSED))
        end = fr_max(at, carried);
    link->in.carried = end - at;
    fr_assert(link->in.carried <= sizeof link->in.carry);
    if (at < end)
        memcpy(link->in.carry, joined + at, end - at);
    link->in.received += end - carried;
    return end - carried;
}

/* Records into the stream */

static void note_goodbye(fr_tcp_link *link, bool at_once)
{
    link->link.peer_left = true;
    fr_tcp_conclude(link, UCS_ERR_CONNECTION_RESET, FR_CLOSED_TEXT, at_once);
}

/* In place of a record, a peer may say that it has no such link, or has turned it away. */
static FR_NOINLINE void take_notice(fr_flow *flow, uint64_t notice)
{
    fr_tcp_link *link = flow->link;
    uint16_t version = (uint16_t)(notice >> 32);
    flow->in.drained = link->untidy = true;
    if (flow->awaits_key && fr_tcp_is_further(flow->position))
        return; /* the link can do without a rail */
    if (fr_tcp_is_notice(notice, FR_GREET_GOODBYE)) {
        note_goodbye(link, false);
    } else if (fr_tcp_is_notice(notice, FR_GREET_FULL)) {
        fr_tcp_conclude(link, UCS_ERR_EXCEEDS_LIMIT, FR_FULL_TEXT, false);
    } else if (flow->awaits_key) { /* whoever is there now is not the peer that this link had */
        fr_tcp_conclude_gone(link);
    } else if (!fr_tcp_is_notice(notice, FR_GREET_REFUSE)) {
        refuse_malformed(link);
    } else if (version == FR_WIRE_VERSION) {
        fr_tcp_conclude(link, UCS_ERR_UNREACHABLE, "it is gone, and another has its port", true);
    } else {
        link->ending.version = version;
        fr_tcp_conclude(link, UCS_ERR_UNSUPPORTED, NULL, true);
    }
}

static FR_NOINLINE void take_answer(fr_flow *flow)
{
    const fr_greeting *answer = &flow->in.head.answer;
    if (fr_greeting_is(answer, FR_GREET_WELCOME) && answer->secret == flow->link->peer.key)
        fr_tcp_on_answer(flow);
    else
        take_notice(flow, 0);
}

/* An end that dialled an address has had no introduction, and learns only now how it is seen. */
static FR_NOINLINE void note_relay(fr_tcp_link *link)
{
    fr_tcp_supervise(link);
    if (link->relayed)
        return;
    link->relayed = true;
    link->hidden = link->dialled;
    if (link->main && !link->fault.cause && link->ending.status == UCS_OK)
        fr_tcp_call_witness(link);
}

static void open_record(fr_flow *flow)
{
    fr_tcp_link *link = flow->link;
    const fr_tcp_record *record = &flow->in.head.record;
    if (fr_unlikely(record->received > link->link.sent || record->offset < flow->in.offset ||
                    record->offset > INT64_MAX)) {
        refuse_malformed(link);
        return;
    }
    flow->in.open = true;
    flow->in.offset = record->offset;
    flow->in.left = record->length;
    if (record->received > link->out.confirmed)
        fr_tcp_note_confirmation(link, record->received);
    if (fr_unlikely(record->flags & FR_RECORD_RELAYED))
        note_relay(link);
    if (record->paths)
        fr_tcp_want_rails(link, record->paths, record->flows);
}

static size_t head_length(const fr_flow *flow)
{
    return flow->awaits_key ? sizeof(fr_greeting) : sizeof(fr_tcp_record);
}

/* Returns how many of the bytes belong to the head. */
static size_t take_head(fr_flow *flow, const char *bytes, size_t length)
{
    size_t whole = head_length(flow), piece = fr_min(length, whole - flow->in.have);
    fr_copy((char *)&flow->in.head + flow->in.have, bytes, piece);
    flow->in.have += piece;
    if (flow->in.have < sizeof(uint64_t))
        return piece;
    uint64_t first;
    memcpy(&first, &flow->in.head, sizeof first);
    if (fr_unlikely(flow->awaits_key ? !fr_tcp_is_notice(first, FR_GREET_WELCOME)
                                     : (uint32_t)first > FR_LONGEST_TCP_RECORD)) {
        take_notice(flow, first);
    } else if (flow->in.have == whole) {
        flow->in.have = 0;
        if (fr_unlikely(flow->awaits_key))
            take_answer(flow);
        else
            open_record(flow);
    }
    return piece;
}

static void advance(fr_flow *flow, size_t length)
{
    flow->in.offset += length;
    flow->in.left -= length;
}

static bool is_over(const fr_flow *flow)
{
    return flow->in.drained || flow->link->ending.at_once;
}

/* Works through what has been read from the flow. Returns where it had to stop, or `end`. */
static size_t take_records(fr_flow *flow, char *bytes, size_t at, size_t end)
{
    fr_tcp_link *link = flow->link;
    while (!is_over(flow)) {
        if (!flow->in.open && at == end)
            break;
        if (!flow->in.open) {
            at += take_head(flow, bytes + at, end - at);
            continue;
        }
        if (fr_flow_is_ahead(flow))
            return at;
        size_t have = fr_min(flow->in.left, end - at);
        size_t taken = link->closed ? have : fr_min(have, link->in.received - flow->in.offset);
        if (taken < have)
            taken += deliver(link, bytes + at + taken, have - taken);
        advance(flow, taken);
        at += taken;
        if (flow->in.left)
            return at;
        flow->in.open = false;
        flow->in.is_past_first = true;
        if (fr_unlikely(flow->in.head.record.flags & FR_RECORD_GOODBYE))
            note_goodbye(link, true);
    }
    return end;
}

/* Sockets into records */

typedef enum {
    READ_NOTHING,
    READ_ALL,
    READ_SOME, /* the socket may hold more */
} read_outcome;

/* Whether it can go on with what it has read already. An empty record needs no bytes for that. */
static bool is_stalled(const fr_flow *flow)
{
    return (flow->in.unread || (flow->in.open && !flow->in.left)) && !fr_flow_is_ahead(flow);
}

static FR_NOINLINE read_outcome take_unread(fr_flow *flow)
{
    char none[1];
    if (!flow->in.unread) {
        take_records(flow, none, 0, 0);
        return READ_SOME;
    }
    size_t from = flow->in.unread_from;
    flow->in.unread_from = take_records(flow, flow->in.unread, from, flow->in.unread_to);
    if (flow->in.unread_from < flow->in.unread_to)
        return flow->in.unread_from == from ? READ_NOTHING : READ_ALL;
    free(flow->in.unread);
    flow->in.unread = NULL;
    return READ_SOME;
}

/* How much to read into the buffer, after `room` bytes into the window. */
static size_t spare_after(const fr_flow *flow, size_t room)
{
    const fr_tcp_link *link = flow->link;
    size_t spare = room && room == link->link.frame_left ? READ_AHEAD : BUFFER_SIZE;
    if (fr_likely(fr_tcp_has_one_flow(link)) ||
        (flow == link->main && !flow->in.open && !link->link.frame_left))
        return spare;
    /* The next record may be ahead, or may belong in the window, so only its head is read. */
    return fr_min(spare, flow->in.left - room + head_length(flow) - flow->in.have);
}

static read_outcome read_once(fr_flow *flow, char *buffer)
{
    fr_tcp_link *link = flow->link;
    bool is_due = flow->in.offset == link->in.received && !link->closed;
    size_t room = is_due ? fr_min(link->link.frame_left, flow->in.left) : 0;
    void *window = room >= DIRECT_FROM ? link->link.events->window(link->link.owner, &room) : NULL;
    if (!window || room < DIRECT_FROM)
        room = 0;

    size_t spare = spare_after(flow, room);
    ssize_t got;
    if (room) {
        struct iovec parts[] = {{window, room}, {buffer + HEADROOM, spare}};
        got = recvmsg(flow->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    } else {
        got = recv(flow->watch.fd, buffer + HEADROOM, spare, 0);
    }
    /* A reset is reported once. A write by the owner would get EPIPE, which looks like a FIN. */
    bool is_empty = got < 0 && fr_errno_is_transient(errno);
    if (fr_unlikely(got <= 0 && !is_empty))
        fr_flow_fail(flow, got ? errno : 0);
    size_t placed = got > 0 ? fr_min((size_t)got, room) : 0;
    if (window) {
        advance(flow, placed);
        link->in.received += placed;
        fr_framing_continue(&link->link, NULL, placed);
    }
    flow->in.ready = (size_t)got == room + spare || flow->error || flow->shut;
    if (is_empty)
        return READ_NOTHING;
    if (link->link.taken && !link->closed)
        link->link.events->written(link->link.owner, link->link.taken);
    if (got <= 0) {
        flow->in.drained = true;
        return READ_ALL;
    }

    fr_tcp_link_heat(link);
    link->peer_may_be_full = false;
    size_t end = HEADROOM + (size_t)got - placed;
    size_t stopped = take_records(flow, buffer, HEADROOM, end);
    link->untidy |= stopped < end || fr_flow_is_ahead(flow);
    if (fr_unlikely(stopped < end)) {
        flow->in.unread = buffer;
        flow->in.unread_from = stopped;
        flow->in.unread_to = end;
        link->tcp->buffer = NULL;
        return READ_ALL;
    }
    return (size_t)got == room + spare ? READ_SOME : READ_ALL;
}

/* The reads are limited, so that one fast peer starves neither the others nor the application. */
static unsigned read_flow(fr_flow *flow)
{
    fr_tcp *tcp = flow->link->tcp;
    unsigned reads = 0;
    read_outcome outcome = READ_SOME;
    while (outcome == READ_SOME && reads < READS_PER_TURN && !is_over(flow) &&
           !fr_flow_is_ahead(flow)) {
        if (fr_unlikely(is_stalled(flow)))
            outcome = take_unread(flow);
        else if (tcp->buffer || (tcp->buffer = malloc(HEADROOM + BUFFER_SIZE)))
            outcome = read_once(flow, tcp->buffer);
        else
            break;
        reads += outcome != READ_NOTHING;
    }
    return reads;
}

/* Short frames come by the main flow, so idle rails are left to epoll unless a frame needs them. */
static FR_NOINLINE unsigned read_all_flows(fr_tcp_link *link)
{
    unsigned reads = 0;
    for (unsigned round = 0, before = 1; round < READS_PER_TURN && reads != before; round++) {
        bool awaits_record = true;
        fr_list_each (at, &link->flows)
            awaits_record &= !fr_flow_at(at)->in.open || fr_flow_is_ahead(fr_flow_at(at));
        before = reads;
        fr_list_each (at, &link->flows) {
            fr_flow *flow = fr_flow_at(at);
            if (flow->in.ready || flow->in.open || flow->in.unread ||
                (awaits_record && (flow == link->main || link->link.frame_left)))
                reads += read_flow(flow);
        }
    }
    return reads;
}

static FR_NOINLINE void review_flows(fr_tcp_link *link)
{
    bool stalled = false;
    fr_list_each (at, &link->flows) {
        fr_flow_watch(fr_flow_at(at));
        stalled |= is_stalled(fr_flow_at(at));
    }
    if (stalled)
        fr_tcp_link_nudge(link);
    else
        fr_list_detach(&link->stalled_node);
    if (fr_tcp_has_gap(link))
        fr_tcp_supervise(link);
}

unsigned fr_tcp_link_read(fr_tcp_link *link)
{
    if (link->ended || link->link.connecting)
        return 0;
    bool has_one = fr_tcp_has_one_flow(link);
    unsigned reads = has_one ? read_flow(link->main) : read_all_flows(link);
    if (fr_likely(has_one && !link->untidy && !link->closed &&
                  !fr_list_linked(&link->stalled_node)))
        return reads;
    review_flows(link);
    if (link->untidy || link->closed || link->ending.status)
        fr_tcp_link_tidy(link);
    return reads;
}
