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
    fr_tcp_bytes stream;
    size_t skip; /* bytes at the start that went in an earlier write */
    size_t used;
    uint64_t prefix; /* of the frame being added */
    char bytes[16 * FR_KIB];
} batch;

FR_INLINE void batch_add(batch *out, const void *data, size_t length, bool lent)
{
    fr_tcp_bytes *stream = &out->stream;
    size_t skipped = fr_min(out->skip, length);
    out->skip -= skipped;
    if (length == skipped)
        return;
    data = (const char *)data + skipped;
    length -= skipped;
    stream->length += length;
    if (length < COPY_BELOW) {
        char *copy = out->bytes + out->used;
        fr_copy(copy, data, length);
        out->used += length;
        struct iovec *last = &stream->parts[stream->count - 1];
        if (stream->count > 1 && (char *)last->iov_base + last->iov_len == copy) {
            last->iov_len += length;
            return;
        }
        data = copy;
        lent = false;
    }
    stream->lent[stream->count] = lent;
    stream->parts[stream->count++] = (struct iovec){(void *)data, length};
}

/*
 * The kernel often starts a write on a fresh page, and long buffers start at or just past a page's
 * start. A body that began 24 bytes in would make the copy's target lie just past its source, which
 * is very slow on some processors (see base/copy.c). So a long body begins a whole cache line in.
 */
static size_t padding_for(const fr_frame *frame)
{
    size_t before = sizeof(fr_tcp_record) + FR_PREFIX_SIZE + frame->head_length;
    return frame->body_length < PAD_FROM ? 0 : -before % FR_CACHE_LINE;
}

static size_t wire_length(const fr_frame *frame)
{
    return FR_PREFIX_SIZE + padding_for(frame) + frame->head_length + frame->body_length;
}

/* Over how many interfaces the frame may be striped; zero if it is to keep to the main flow. */
static unsigned paths_for(const fr_tcp_link *link, const fr_frame *frame)
{
    if (fr_likely(frame->body_length < FR_STRIPE_FROM) || link->link.caps.local)
        return 0;
    const fr_settings *settings = fr_tcp_settings(link);
    return frame->hints & FR_ACCESS_DATA ? settings->rma_rails : settings->rndv_rails;
}

/* Returns how many of the frames are in the batch. It leaves out what the link has `written`. */
static unsigned batch_fill(batch *out, const fr_tcp_link *link, const fr_frame *frames,
                           unsigned count, uint64_t mark)
{
    fr_tcp_bytes *stream = &out->stream;
    stream->count = 1;
    stream->length = out->used = 0;
    stream->paths = paths_for(link, frames);
    out->skip = link->link.written;
    unsigned i = 0;
    do {
        static const char zeros[FR_MOST_PADDING];
        size_t padding = padding_for(&frames[i]);
        out->prefix = (frames[i].head_length + frames[i].body_length) | mark |
                      padding << FR_PREFIX_PADDING_SHIFT;
        batch_add(out, &out->prefix, FR_PREFIX_SIZE, false);
        if (padding)
            batch_add(out, zeros, padding, false);
        batch_add(out, frames[i].head, frames[i].head_length, false);
        batch_add(out, frames[i].body, frames[i].body_length, frames[i].hints & FR_LENT_BODY);
    } while (++i < count && stream->count + 3 <= fr_count_of(stream->parts) &&
             out->used + FR_PREFIX_SIZE + FR_MOST_PADDING + 2 * COPY_BELOW <= sizeof out->bytes &&
             paths_for(link, &frames[i]) == stream->paths);
    return i;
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
    ssize_t got = recv(link->main->watch.fd, &prefix, sizeof prefix, MSG_PEEK);
    if (got == sizeof prefix) {
        link->peer_may_be_full = false;
        link->link.blocked |= fr_tcp_is_notice(prefix, FR_GREET_FULL);
    } else if (got < 0 && !fr_errno_is_transient(errno)) {
        fr_flow_fail(link->main, errno); /* a reset is reported once, and then looks like a FIN */
    }
}

static unsigned write_now(fr_tcp_link *link, const fr_frame *frames, unsigned count, uint64_t mark)
{
    unsigned done = 0;
    if (fr_unlikely(link->peer_may_be_full))
        check_if_peer_is_full(link);
    while (done < count && !link->link.blocked) {
        batch out;
        unsigned end = done + batch_fill(&out, link, frames + done, count - done, mark);
        size_t written = link->link.written + fr_tcp_output(link, &out.stream);
        for (; done < end && written >= wire_length(&frames[done]); done++)
            written -= wire_length(&frames[done]);
        link->link.written = written;
    }
    fr_tcp_link_heat(link);
    return done;
}

/* Turning Nagle's algorithm off also pushes out what it holds. */
static void set_gathering(fr_tcp_link *link, bool on)
{
    if (link->gathering != on)
        fr_socket_option(link->main->watch.fd, IPPROTO_TCP, TCP_NODELAY, !on);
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
        !paths_for(link, frames) && base->transport->transports->settings->tcp_nodelay)
        return write_in_burst(link, frames);

    set_gathering(link, false);
    if (base->taken >= FLOW_FRAMES) {
        link->flowing = true;
        link->burst_end = fr_now();
    }
    unsigned done = (unsigned)fr_min(base->taken, count);
    base->taken -= done;
    return base->blocked || done == count ? done
                                          : done + write_now(link, frames + done, count - done, 0);
}

/* Leaves what there was no room for to be written from progress. */
static bool defer_rest(fr_tcp_link *link, const fr_frame *frame)
{
    batch out;
    batch_fill(&out, link, frame, 1, 0);
    link->link.written = 0;
    return fr_tcp_defer(link, &out.stream);
}

/* A writable socket takes a frame this small whole, unless the kernel is short of memory. */
bool fr_tcp_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_frame frame = {head, head_length, body, body_length, 0};
    if (base->blocked || base->barrier || wire_length(&frame) > WHOLE_LIMIT ||
        fr_fd_poll(link->main->watch.fd, POLLOUT, 0) != POLLOUT)
        return false;
    if (write_now(link, &frame, 1, 0))
        return true;
    if (!base->written)
        return false;
    defer_rest(link, &frame); /* if that fails, so does the link */
    return true;
}

bool fr_tcp_post(fr_tcp_link *link, const void *data, size_t length)
{
    fr_frame frame = {data, length, NULL, 0, 0};
    return !link->link.connecting && link->ending.status == UCS_OK &&
           (write_now(link, &frame, 1, 0) || defer_rest(link, &frame));
}
