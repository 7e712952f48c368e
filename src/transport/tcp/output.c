/* Writing the stream in records, and knowing how much of it need never be written again. */
#include <errno.h>

#include "base/copy.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define JOIN_BELOW ((size_t)512) /* one buffer is quicker to send than two */

/* A proxy acknowledges bytes that it may yet lose. This is more than two of its sockets hold. */
#define KEPT_FOR_PROXIES (16 * FR_MIB)

/* The acknowledgement of the last packets may be 40 ms late, so copying them is quicker. */
#define COPIED_AT_THE_END (128 * FR_KIB)

#define TIME_TO_REFUSE (100 * FR_MILLISECOND)

/* What has arrived */

static void forget_what_is_safe(fr_tcp_link *link)
{
    uint64_t safe = link->out.delivered;
    if (link->relayed)
        safe = fr_max(link->out.confirmed, safe - fr_min(safe, KEPT_FOR_PROXIES));
    fr_resend_forget_before(&link->out.kept, fr_min(safe, link->out.next));
}

void fr_tcp_note_confirmation(fr_tcp_link *link, uint64_t received)
{
    link->out.confirmed = received;
    link->out.certain = fr_max(link->out.certain, received);
    link->out.delivered = fr_max(link->out.delivered, received);
    forget_what_is_safe(link);
}

void fr_tcp_update_delivered(fr_tcp_link *link)
{
    uint64_t first = link->out.next;
    if (!link->main || link->out.delivered >= first)
        return;
    fr_list_each (at, &link->flows) {
        if (fr_flow_at(at)->current)
            first = fr_min(first, fr_flow_first_undelivered(fr_flow_at(at)));
    }
    link->out.delivered = fr_max(link->out.delivered, first);
    forget_what_is_safe(link);
}

/* A worker that has given the link up is given time to say so, since its kernel will not. */
bool fr_tcp_has_delivered(fr_link *base, uint64_t sent)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    if (fr_unlikely(link->out.unanswered_since) &&
        fr_now() - link->out.unanswered_since < TIME_TO_REFUSE + 2 * link->fault.round_trip)
        return link->out.certain >= sent;
    if (link->out.delivered < sent)
        fr_tcp_update_delivered(link);
    return link->out.delivered >= sent;
}

bool fr_tcp_give_back(fr_link *base, uint64_t sent, bool at_once)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    if (!fr_resend_borrows_before(&link->out.kept, sent))
        return true;
    if (!fr_tcp_has_delivered(base, sent) && !at_once &&
        base->sent - link->out.delivered > COPIED_AT_THE_END)
        return false;
    fr_resend_copy_borrowed(&link->out.kept, sent);
    return true;
}

void fr_tcp_stop_writing(fr_tcp_link *link)
{
    if (!link->main)
        return;
    fr_tcp_update_delivered(link);
    uint64_t transmitted = link->out.next;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (flow->current)
            transmitted = fr_min(transmitted, fr_flow_first_untransmitted(flow));
        flow->current = flow->out.full = false;
    }
    if (!link->out.unanswered_since) {
        link->out.certain = link->out.delivered;
        link->out.transmitted = fr_max(link->out.transmitted, transmitted);
    }
    link->main = link->out.flow = NULL;
    link->link.blocked = true;
    link->gathering = link->peer_may_be_full = false;
}

/*
 * A peer that reads its last message and leaves may never acknowledge it. So all that was
 * transmitted counts as delivered after a goodbye, and within a host, where nothing drops it.
 */
void fr_tcp_freeze_delivered(fr_tcp_link *link, ucs_status_t status)
{
    fr_tcp_stop_writing(link);
    if (link->out.unanswered_since && !link->link.peer_left)
        link->out.delivered = link->out.certain;
    link->out.unanswered_since = 0;
    if (status == UCS_ERR_CONNECTION_RESET && (link->link.peer_left || link->link.caps.local))
        link->out.delivered = fr_max(link->out.delivered, link->out.transmitted);
    fr_resend_forget_before(&link->out.kept, UINT64_MAX);
}

static void report_forgotten_bytes(fr_tcp_link *link)
{
    fr_tcp_conclude(link, UCS_ERR_NO_MEMORY,
                    "its connection failed, and there had been no memory to keep what was sent",
                    false);
}

bool fr_tcp_rewind(fr_tcp_link *link)
{
    fr_tcp_stop_writing(link);
    if (link->out.kept.start > link->out.delivered) {
        report_forgotten_bytes(link);
        return false;
    }
    link->out.next = link->out.delivered = fr_max(link->out.kept.start, link->out.confirmed);
    return true;
}

/* Records */

static void begin_record(fr_flow *flow, size_t length, uint8_t flags, unsigned paths)
{
    fr_tcp_link *link = flow->link;
    flow->out.head = (fr_tcp_record){.length = (uint32_t)fr_min(length, FR_LONGEST_TCP_RECORD),
                                     .flags = flags | (link->relayed ? FR_RECORD_RELAYED : 0),
                                     .paths = (uint8_t)paths,
                                     .flows = link->stripe.flows,
                                     .offset = link->out.next,
                                     .received = link->in.received};
    flow->out.head_left = sizeof flow->out.head;
    flow->out.left = flow->out.head.length;
}

static ssize_t send_parts(int fd, struct iovec *parts, unsigned count)
{
    char joined[sizeof(fr_tcp_record) + JOIN_BELOW];
    if (count != 2 || parts[1].iov_len >= JOIN_BELOW)
        return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, MSG_NOSIGNAL);
    fr_copy(joined, parts[0].iov_base, parts[0].iov_len);
    fr_copy(joined + parts[0].iov_len, parts[1].iov_base, parts[1].iov_len);
    return send(fd, joined, parts[0].iov_len + parts[1].iov_len, MSG_NOSIGNAL);
}

/* Cuts the bytes down to `limit`, and returns how many parts that leaves. */
static unsigned clip(fr_tcp_bytes *bytes, size_t limit)
{
    unsigned count = 1;
    for (size_t left = limit; left; count++) {
        bytes->parts[count].iov_len = fr_min(bytes->parts[count].iov_len, left);
        left -= bytes->parts[count].iov_len;
    }
    return count;
}

/*
 * Writes as much of the flow's record as there is room for, and returns how much of that was of the
 * stream. A record that has not been begun on the wire is dropped, and binds nobody.
 */
static size_t transmit(fr_flow *flow, fr_tcp_bytes *bytes)
{
    fr_tcp_link *link = flow->link;
    size_t head_left = flow->out.head_left, length = fr_min(bytes->length, flow->out.left);
    bytes->parts[0] = (struct iovec){(char *)(&flow->out.head + 1) - head_left, head_left};
    ssize_t result = flow->error
                         ? 0
                         : send_parts(flow->watch.fd, bytes->parts,
                                      length < bytes->length ? clip(bytes, length) : bytes->count);
    if (result < 0 && !fr_errno_is_transient(errno))
        fr_flow_fail(flow, errno);
    size_t sent = result > 0 ? (size_t)result : 0, taken = sent - fr_min(sent, head_left);
    flow->out.written += sent;
    flow->out.head_left -= sent - taken;
    flow->out.left -= taken;
    if (fr_likely(taken)) {
        fr_flow_note_written(flow, link->out.next, taken);
        link->out.next += taken;
    }
    if (fr_unlikely(flow->out.head_left == sizeof flow->out.head))
        flow->out.head_left = flow->out.left = 0;
    else
        link->in.told = flow->out.head.received;
    link->out.flow = fr_flow_is_in_mid_record(flow) ? flow : NULL;
    if (fr_unlikely(sent < head_left + length)) {
        link->link.blocked = flow->out.full = true;
        fr_flow_watch(flow);
    }
    if (!fr_list_linked(&link->supervised_node))
        fr_tcp_supervise(link);
    return taken;
}

bool fr_tcp_send_empty(fr_flow *flow, uint8_t flags)
{
    fr_flow *writing = flow->link->out.flow;
    fr_tcp_bytes none;
    none.count = 1;
    none.length = 0;
    if (fr_flow_is_in_mid_record(flow))
        return false;
    uint64_t before = flow->out.written;
    begin_record(flow, 0, flags, 0);
    transmit(flow, &none);
    flow->link->out.flow = writing ? writing : flow->link->out.flow;
    return flow->out.written - before == sizeof flow->out.head;
}

/* New bytes */

static bool keep(fr_tcp_link *link, const fr_tcp_bytes *bytes, size_t length)
{
    bool kept = true;
    for (unsigned i = 1; length; i++) {
        size_t piece = fr_min(length, bytes->parts[i].iov_len);
        if (!bytes->lent[i] && fr_resend_would_grow(&link->out.kept, piece))
            fr_tcp_update_delivered(link);
        kept &= fr_resend_keep(&link->out.kept, link->link.sent, bytes->parts[i].iov_base, piece,
                               bytes->lent[i]);
        link->link.sent += piece;
        length -= piece;
    }
    return kept;
}

/* The copy is made after the system call, while the bytes are on their way. */
size_t fr_tcp_output(fr_tcp_link *link, fr_tcp_bytes *bytes)
{
    fr_assert(!link->link.blocked && link->out.next == link->link.sent);
    fr_flow *flow = link->out.flow;
    if (fr_likely(!flow)) {
        size_t length = bytes->length;
        flow = bytes->paths ? fr_tcp_choose_flow(link, bytes->paths, &length) : link->main;
        begin_record(flow, length, 0, bytes->paths);
    }
    size_t taken = transmit(flow, bytes);
    keep(link, bytes, taken);
    return taken;
}

bool fr_tcp_defer(fr_tcp_link *link, const fr_tcp_bytes *bytes)
{
    fr_assert(link->link.blocked);
    if (keep(link, bytes, bytes->length))
        return true;
    fr_tcp_conclude(link, UCS_ERR_NO_MEMORY, "there is no memory to send to it", true);
    return false;
}

/* Bytes that are sent again */

void fr_tcp_catch_up(fr_tcp_link *link)
{
    if (!link->main || (link->main->awaits_key && !link->main->sends_early) ||
        link->ending.status || fr_list_linked(&link->evicted_node))
        return;
    link->link.blocked = false;
    while (link->out.next < link->link.sent && !link->link.blocked) {
        if (!link->out.flow)
            link->out.next = fr_max(link->out.next, link->out.confirmed);
        if (link->out.next < link->out.kept.start) {
            report_forgotten_bytes(link);
            return;
        }
        fr_tcp_bytes bytes;
        bytes.count = 1 + fr_resend_gather(&link->out.kept, link->out.next, bytes.parts + 1,
                                           fr_count_of(bytes.parts) - 1);
        bytes.length = 0;
        for (unsigned i = 1; i < bytes.count; i++)
            bytes.length += bytes.parts[i].iov_len;
        if (!link->out.flow)
            begin_record(link->main, bytes.length, 0, 0);
        transmit(link->out.flow ? link->out.flow : link->main, &bytes);
    }
}
