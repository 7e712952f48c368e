/*
 * Sending frames.
 *
 * A packet costs as much as ten writes that only add to one. So from the third send of a burst on,
 * Nagle's algorithm is turned on, and the kernel gathers them. The next progress call pushes them
 * out. If none comes, they leave when the peer acknowledges the packet before: within 0.5 ms if it
 * is making progress and sees FR_TCP_ACK_SOON, and otherwise within 40 ms. They count as written
 * only once pushed, since an exit could still lose them.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define COPY_BELOW ((size_t)512)    /* copying less is quicker than another iovec */
#define GATHER_BELOW (128 * FR_KIB) /* a longer frame gains little from sharing packets */
#define PAD_FROM (2 * FR_KIB)
#define WHOLE_LIMIT (4 * FR_KIB)
#define BURST_GAP (5 * FR_MICROSECOND)
#define FLOW_GAP (20 * FR_MICROSECOND) /* time for the callbacks of a whole burst */

enum {
    BURST_WRITES = 2, /* sent at once before a burst is gathered */
    FLOW_FRAMES = 8,
};

/* A batch of frames as the kernel will see it. Short parts are copied together. */
typedef struct {
    struct iovec parts[2 * FR_WRITE_BATCH + 2];
    unsigned count;
    size_t skip; /* bytes at the start that went in an earlier write */
    size_t used;
    uint64_t prefix; /* of the frame being added */
    char bytes[16 * FR_KIB];
} batch;

FR_INLINE void batch_add(batch *out, const void *data, size_t length)
{
    size_t skipped = fr_min(out->skip, length);
    out->skip -= skipped;
    if (length == skipped)
        return;
    data = (const char *)data + skipped;
    length -= skipped;
    if (length < COPY_BELOW) {
        char *copy = out->bytes + out->used;
        fr_copy(copy, data, length);
        out->used += length;
        struct iovec *last = out->count ? &out->parts[out->count - 1] : NULL;
        if (last && (char *)last->iov_base + last->iov_len == copy) {
            last->iov_len += length;
            return;
        }
        data = copy;
    }
    out->parts[out->count++] = (struct iovec){(void *)data, length};
}

/*
 * The kernel often starts a write on a fresh page, and long buffers start at or just past a page's
 * start. A body that began 24 bytes in would make the copy's target lie just past its source, which
 * is very slow on some processors (see base/copy.c). So a long body begins a whole cache line in.
 */
static size_t padding_for(const fr_frame *frame)
{
    return frame->body_length < PAD_FROM ? 0
                                         : -(FR_PREFIX_SIZE + frame->head_length) % FR_CACHE_LINE;
}

static size_t wire_length(const fr_frame *frame)
{
    return FR_PREFIX_SIZE + padding_for(frame) + frame->head_length + frame->body_length;
}

/* Returns how many of the frames fit in the batch. */
static unsigned batch_fill(batch *out, const fr_frame *frames, unsigned count, size_t skip,
                           uint64_t mark)
{
    out->count = 0;
    out->used = 0;
    out->skip = skip;
    unsigned i = 0;
    for (; i < count && out->count + 3 <= fr_count_of(out->parts) &&
           out->used + FR_PREFIX_SIZE + FR_MOST_PADDING + 2 * COPY_BELOW <= sizeof out->bytes;
         i++) {
        static const char zeros[FR_MOST_PADDING];
        size_t padding = padding_for(&frames[i]);
        out->prefix = (frames[i].head_length + frames[i].body_length) | mark |
                      padding << FR_PREFIX_PADDING_SHIFT;
        batch_add(out, &out->prefix, FR_PREFIX_SIZE);
        if (padding)
            batch_add(out, zeros, padding);
        batch_add(out, frames[i].head, frames[i].head_length);
        batch_add(out, frames[i].body, frames[i].body_length);
    }
    return i;
}

static size_t batch_send(fr_tcp_link *link, batch *out)
{
    struct msghdr message = {.msg_iov = out->parts, .msg_iovlen = out->count};
    ssize_t sent = out->count == 1 ? send(link->watch.fd, out->parts[0].iov_base,
                                          out->parts[0].iov_len, MSG_NOSIGNAL)
                                   : sendmsg(link->watch.fd, &message, MSG_NOSIGNAL);
    if (sent >= 0) {
        link->link.sent += (size_t)sent;
        return (size_t)sent;
    }
    /* What the peer sent before it left must still be read, so read.c reports the end. */
    if (!fr_errno_is_transient(errno)) {
        link->write_error = errno;
        shutdown(link->watch.fd, SHUT_RDWR);
    }
    return 0;
}

/*
 * A worker that is out of descriptors sends FR_GREET_FULL, reads what has been sent, and closes. A
 * sender that makes no progress would miss that, and go on completing sends that are then lost.
 */
static void check_if_peer_is_full(fr_tcp_link *link)
{
    uint64_t tick = fr_now_coarse(), prefix;
    if (tick == link->checked_at)
        return;
    link->checked_at = tick;
    if (recv(link->watch.fd, &prefix, sizeof prefix, MSG_PEEK) == sizeof prefix) {
        link->peer_may_be_full = false;
        link->link.blocked |= fr_tcp_is_notice(prefix, FR_GREET_FULL);
    }
}

static unsigned write_now(fr_tcp_link *link, const fr_frame *frames, unsigned count, uint64_t mark)
{
    unsigned done = 0;
    if (fr_unlikely(link->peer_may_be_full))
        check_if_peer_is_full(link);
    while (done < count && !link->link.blocked) {
        batch out;
        unsigned end =
            done + batch_fill(&out, frames + done, count - done, link->link.written, mark);
        size_t written = link->link.written + batch_send(link, &out);
        for (; done < end && written >= wire_length(&frames[done]); done++)
            written -= wire_length(&frames[done]);
        link->link.written = written;
        if (done < end) {
            link->link.blocked = true;
            fr_poller_watch(fr_tcp_poller(link), &link->watch, EPOLLIN | EPOLLOUT);
        }
    }
    fr_tcp_link_heat(link);
    if (!link->link.caps.local && !fr_list_linked(&link->flight_node))
        fr_tcp_watch_in_flight(link);
    return done;
}

/* Turning Nagle's algorithm off also pushes out what it holds. */
static void set_gathering(fr_tcp_link *link, bool on)
{
    if (link->gathering != on)
        fr_socket_option(link->watch.fd, IPPROTO_TCP, TCP_NODELAY, !on);
    link->gathering = on;
}

void fr_tcp_write_ahead(fr_link *base, const fr_frame *frame)
{
    base->taken += write_now((fr_tcp_link *)base, frame, 1, FR_TCP_ACK_SOON);
}

/*
 * A burst is a run of sends with no progress call and no pause between them. One that follows the
 * push of a long one within FLOW_GAP is taken for a windowed flow, and gathered from its first
 * send.
 */
static unsigned write_in_burst(fr_tcp_link *link, const fr_frame *frame)
{
    unsigned pass = link->tcp->transport.transports->pass;
    uint64_t gap = link->flowing ? FLOW_GAP : BURST_GAP;
    if ((!link->flowing && link->burst_pass != pass) || fr_now() - link->burst_end > gap)
        link->burst = 0;
    link->flowing = false;
    if (link->burst == BURST_WRITES) {
        set_gathering(link, true);
        fr_tcp_write_ahead(&link->link, frame);
        return 0;
    }
    link->burst++;
    unsigned done = write_now(link, frame, 1, link->burst == BURST_WRITES ? FR_TCP_ACK_SOON : 0);
    link->burst_pass = pass;
    link->burst_end = fr_now();
    return done;
}

unsigned fr_tcp_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    if (in_burst && !base->blocked && wire_length(frames) < GATHER_BELOW &&
        base->transport->transports->settings->tcp_nodelay)
        return write_in_burst(link, frames);

    set_gathering(link, false);
    if (base->taken >= FLOW_FRAMES) {
        link->flowing = true;
        link->burst_end = fr_now();
    }
    unsigned done = (unsigned)fr_min(base->taken, count);
    base->taken -= done;
    link->counted += done;
    return base->blocked || done == count ? done
                                          : done + write_now(link, frames + done, count - done, 0);
}

/* A writable socket takes a frame this small whole, unless the kernel is short of memory. */
bool fr_tcp_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_frame frame = {head, head_length, body, body_length, false};
    if (base->blocked || base->barrier || wire_length(&frame) > WHOLE_LIMIT ||
        fr_fd_poll(link->watch.fd, POLLOUT, 0) != POLLOUT)
        return false;
    while (!write_now(link, &frame, 1, 0)) {
        if (!base->written || link->write_error)
            return false;
        base->blocked = false;
        fr_fd_poll(link->watch.fd, POLLOUT, 1);
    }
    return true;
}
