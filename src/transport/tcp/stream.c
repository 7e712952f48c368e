#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define BUFFER_SIZE (64 * FR_KIB)
#define DIRECT_FROM (4 * FR_KIB) /* a shorter window is not worth a read of its own */
#define READ_AHEAD ((size_t)256) /* after a long frame, the next is likely to be long too */
#define COPY_BELOW ((size_t)512) /* the kernel takes longer over a vector entry than we to copy */
#define GATHER_BELOW (128 * FR_KIB) /* a longer frame gains little from company */
#define WHOLE_LIMIT (4 * FR_KIB)
#define BURST_GAP (5 * FR_MICROSECOND)
#define REVIEW_PERIOD (20 * FR_MILLISECOND)

enum {
    PREFIX = sizeof(uint64_t),
    BURST_WRITES = 2, /* sent at once before a burst is gathered */
    READS_PER_TURN = 8,
};

static fr_poller *poller_of(const fr_tcp_link *link)
{
    return &link->tcp->home->poller;
}

static void heat(fr_tcp_link *link)
{
    link->active = true;
    if (!fr_list_linked(&link->hot_node) && !link->ended) {
        fr_list_append(&link->tcp->hot, &link->hot_node);
        link->tcp->hot_count++;
    }
}

static void cool(fr_tcp_link *link)
{
    link->tcp->hot_count -= fr_list_linked(&link->hot_node);
    fr_list_detach(&link->hot_node);
}

static void retire(fr_tcp_link *link)
{
    link->ended = link->link.blocked = true;
    cool(link);
    fr_list_detach(&link->stalled_node);
    fr_list_detach(&link->flight_node);
}

void fr_tcp_link_end(fr_tcp_link *link, ucs_status_t status, const char *cause)
{
    retire(link);
    fr_poller_close(poller_of(link), &link->watch);
    link->events->ended(link->link.owner, status, cause);
}

/* Writing */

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

static size_t wire_length(const fr_frame *frame)
{
    return PREFIX + frame->head_length + frame->body_length;
}

/* Returns how many of the frames it holds. */
static unsigned batch_fill(batch *out, const fr_frame *frames, unsigned count, size_t skip)
{
    out->count = 0;
    out->used = 0;
    out->skip = skip;
    unsigned i = 0;
    for (; i < count && out->count + 3 <= fr_count_of(out->parts) &&
           out->used + PREFIX + 2 * COPY_BELOW <= sizeof out->bytes;
         i++) {
        out->prefix = wire_length(&frames[i]) - PREFIX;
        batch_add(out, &out->prefix, PREFIX);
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
    if (sent >= 0)
        return (size_t)sent;
    /* What the peer sent before it went is still to be read, so the reader reports the end. */
    if (!fr_errno_is_transient(errno)) {
        link->write_error = errno;
        shutdown(link->watch.fd, SHUT_RDWR);
    }
    return 0;
}

static unsigned write_now(fr_tcp_link *link, const fr_frame *frames, unsigned count)
{
    unsigned done = 0;
    while (done < count && !link->link.blocked) {
        batch out;
        unsigned end = done + batch_fill(&out, frames + done, count - done, link->link.written);
        size_t written = link->link.written + batch_send(link, &out);
        for (; done < end && written >= wire_length(&frames[done]); done++)
            written -= wire_length(&frames[done]);
        link->link.written = written;
        if (done < end) {
            link->link.blocked = true;
            fr_poller_watch(poller_of(link), &link->watch, EPOLLIN | EPOLLOUT);
        }
    }
    heat(link);
    if (!link->link.local && !fr_list_linked(&link->flight_node))
        fr_tcp_note_in_flight(link);
    return done;
}

/*
 * A system call costs as much as hundreds of small messages. So when sends follow each other with
 * no progress call and no pause between them, the rest of the burst waits for the next call.
 */
static unsigned tcp_write(fr_link *base, const fr_frame *frames, unsigned count, bool may_gather)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    if (base->blocked)
        return 0;
    if (!may_gather || wire_length(frames) >= GATHER_BELOW)
        return write_now(link, frames, count);

    if (link->burst_pass != link->tcp->home->pass || fr_now() - link->burst_end > BURST_GAP)
        link->burst = 0;
    if (link->burst == BURST_WRITES)
        return 0;
    unsigned done = write_now(link, frames, count);
    link->burst++;
    link->burst_pass = link->tcp->home->pass;
    link->burst_end = fr_now();
    return done;
}

/* A writable socket takes a frame this small whole, unless the kernel is short of memory. */
static bool tcp_send(fr_link *base, const void *head, size_t head_length, const void *body,
                     size_t body_length)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_frame frame = {head, head_length, body, body_length};
    if (base->blocked || wire_length(&frame) > WHOLE_LIMIT ||
        fr_fd_poll(link->watch.fd, POLLOUT, 0) != POLLOUT)
        return false;
    while (!write_now(link, &frame, 1)) {
        if (!base->written || link->write_error)
            return false;
        base->blocked = false;
        fr_fd_poll(link->watch.fd, POLLOUT, 1);
    }
    return true;
}

/* Reading */

static void report_end(fr_tcp_link *link, int error)
{
    error = error ? error : link->write_error;
    if (!error || error == ECONNRESET || error == EPIPE)
        fr_tcp_link_end(link, UCS_ERR_CONNECTION_RESET, "it has closed the connection or exited");
    else
        fr_tcp_link_end(link, UCS_ERR_ENDPOINT_TIMEOUT, fr_errno_text(error));
}

/* A link that sent without waiting learns here, in place of a frame, that it was turned away. */
static void report_refusal(fr_tcp_link *link, uint16_t version)
{
    char cause[FR_VERSION_TEXT];
    if (version == FR_WIRE_VERSION)
        fr_tcp_link_end(link, UCS_ERR_UNREACHABLE, "it is gone, and another has its port");
    else
        fr_tcp_link_end(link, UCS_ERR_UNSUPPORTED, fr_tcp_version_text(version, cause));
}

/* Hands bytes to the owner. Returns where it refused a frame, or `to`. */
static size_t deliver(fr_tcp_link *link, const char *bytes, size_t from, size_t to)
{
    if (link->frame_left && from < to) {
        size_t piece = fr_min(link->frame_left, to - from);
        link->frame_left -= piece;
        link->events->more(link->link.owner, bytes + from, piece);
        from += piece;
    }
    while (to - from >= PREFIX) {
        uint64_t total;
        memcpy(&total, bytes + from, PREFIX);
        if ((uint32_t)total == FR_MAGIC && total >> 48 == FR_GREET_REFUSE) {
            report_refusal(link, (uint16_t)(total >> 32));
            return to;
        }
        size_t have = fr_min(total, to - from - PREFIX);
        if (have < fr_min(total, FR_FIRST_PIECE))
            break;
        if (!link->events->frame(link->link.owner, bytes + from + PREFIX, have, total))
            return from;
        link->frame_left = total - have;
        from += PREFIX + have;
    }
    link->carried = to - from;
    memcpy(link->carry, bytes + from, link->carried);
    return to;
}

static void stall(fr_tcp_link *link, size_t from, size_t to)
{
    link->held = link->tcp->buffer;
    link->tcp->buffer = NULL;
    link->held_from = from;
    link->held_to = to;
    fr_list_append(&link->tcp->stalled, &link->stalled_node);
}

static bool resume(fr_tcp_link *link)
{
    size_t from = link->held_from;
    link->held_from = deliver(link, link->held, from, link->held_to);
    if (link->held_from < link->held_to)
        return link->held_from != from;
    fr_list_detach(&link->stalled_node);
    free(link->held);
    link->held = NULL;
    return true;
}

typedef enum {
    READ_NOTHING,
    READ_ALL,
    READ_SOME, /* the socket may hold more */
} read_outcome;

static read_outcome read_once(fr_tcp_link *link, char *buffer)
{
    size_t room = link->frame_left;
    void *window = room >= DIRECT_FROM ? link->events->window(link->link.owner, &room) : NULL;
    if (!window || room < DIRECT_FROM)
        room = 0;

    size_t carried = link->carried; /* zero in the middle of a frame */
    size_t spare = room && room == link->frame_left ? READ_AHEAD : BUFFER_SIZE - carried;
    ssize_t got;
    if (room) {
        struct iovec parts[] = {{window, room}, {buffer, spare}};
        got = recvmsg(link->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    } else {
        got = recv(link->watch.fd, buffer + carried, spare, 0);
    }
    if (got < 0 && fr_errno_is_transient(errno))
        return READ_NOTHING;
    if (got <= 0) {
        report_end(link, got ? errno : 0);
        return READ_ALL;
    }

    heat(link);
    size_t placed = fr_min((size_t)got, room);
    if (placed) {
        link->frame_left -= placed;
        link->events->more(link->link.owner, NULL, placed);
    }
    fr_copy(buffer, link->carry, carried);
    link->carried = 0;
    size_t end = carried + (size_t)got - placed;
    size_t stopped = deliver(link, buffer, 0, end);
    if (stopped < end)
        stall(link, stopped, end);
    return (size_t)got == room + spare ? READ_SOME : READ_ALL;
}

/* The turn is bounded, so that one fast peer starves neither the others nor the application. */
unsigned fr_tcp_link_read(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    unsigned reads = 0;
    while (reads < READS_PER_TURN && !link->held && !link->ended &&
           (tcp->buffer || (tcp->buffer = malloc(BUFFER_SIZE)))) {
        read_outcome outcome = read_once(link, tcp->buffer);
        reads += outcome != READ_NOTHING;
        if (outcome != READ_SOME)
            break;
    }
    return reads;
}

static void socket_ready(fr_watch *watch, uint32_t events)
{
    fr_tcp_link *link = fr_container_of(watch, fr_tcp_link, watch);
    if (events & EPOLLOUT) {
        link->link.blocked = link->write_error != 0;
        fr_poller_watch(poller_of(link), watch, EPOLLIN);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        fr_tcp_link_read(link);
}

unsigned fr_tcp_poll(fr_tcp *tcp)
{
    unsigned count = 0;
    if (tcp->hot_count <= FR_TCP_READ_DIRECTLY) {
        fr_list_each_safe (at, &tcp->hot)
            count += fr_tcp_link_read(fr_container_of(at, fr_tcp_link, hot_node));
    }
    fr_list_each_safe (at, &tcp->stalled)
        count += resume(fr_container_of(at, fr_tcp_link, stalled_node));
    return count;
}

bool fr_tcp_has_work(fr_tcp *tcp)
{
    if (tcp->hot_count > FR_TCP_READ_DIRECTLY)
        return false;
    fr_list_each (at, &tcp->hot) {
        if (fr_fd_poll(fr_container_of(at, fr_tcp_link, hot_node)->watch.fd, POLLIN, 0))
            return true;
    }
    return false;
}

void fr_tcp_review(fr_tcp *tcp, uint64_t now)
{
    if (now - tcp->last_review < REVIEW_PERIOD)
        return;
    tcp->last_review = now;
    fr_list_each_safe (at, &tcp->hot) {
        fr_tcp_link *link = fr_container_of(at, fr_tcp_link, hot_node);
        if (!link->active)
            cool(link);
        link->active = false;
    }
}

/* Life cycle */

static void tcp_close(fr_link *base)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_tcp_dial_cancel(link);
    retire(link);
    free(link->held);
    link->tcp->link_count--;
    fr_tcp_linger(link);
}

static bool peer_has_gone(fr_link *base)
{
    return fr_fd_poll(((fr_tcp_link *)base)->watch.fd, POLLRDHUP, 0);
}

static const fr_link_ops tcp_ops = {tcp_send, tcp_write, peer_has_gone, tcp_close};

int fr_tcp_socket(const fr_tcp *tcp, int family)
{
    const fr_settings *settings = tcp->home->settings;
    int fd = fr_socket(family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* Accepted sockets inherit these. A size turns off the kernel's own tuning. */
    fr_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, settings->tcp_nodelay);
    if (settings->tcp_sndbuf != FR_AUTO)
        fr_socket_option(fd, SOL_SOCKET, SO_SNDBUF, (int)fr_min(settings->tcp_sndbuf, INT32_MAX));
    if (settings->tcp_rcvbuf != FR_AUTO)
        fr_socket_option(fd, SOL_SOCKET, SO_RCVBUF, (int)fr_min(settings->tcp_rcvbuf, INT32_MAX));
    return fd;
}

fr_tcp_link *fr_tcp_link_create(fr_tcp *tcp)
{
    fr_tcp_link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->link = (fr_link){
        .ops = &tcp_ops, .kind = FR_LINK_TCP, .blocked = true, .connecting = true, .device = ""};
    link->watch = (fr_watch){.fd = -1, .ready = socket_ready};
    link->tcp = tcp;
    link->events = &tcp->home->events;
    fr_list_init(&link->hot_node);
    fr_list_init(&link->stalled_node);
    fr_list_init(&link->flight_node);
    tcp->link_count++;
    return link;
}

bool fr_tcp_link_start(fr_tcp_link *link, int fd)
{
    link->watch.fd = fd;
    if (!fr_poller_watch(poller_of(link), &link->watch, EPOLLIN)) {
        link->watch.fd = -1;
        return false;
    }
    fr_route here = fr_route_of_socket(fd, false), there = fr_route_of_socket(fd, true);
    const fr_interface *interface = fr_network_owner(link->tcp->network, &here);
    link->link.device = interface ? interface->name : "unknown";
    link->link.local = fr_route_is_loopback(&here) || fr_route_same_ip(&here, &there);
    fr_route_text(&there, link->link.peer_name);
    if (!link->link.local)
        fr_tcp_keep_alive(link->tcp, fd);
    else /* nothing is congested within a host, but some algorithms would pace the packets */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    link->link.connecting = link->link.blocked = false;
    heat(link);
    return true;
}

void fr_tcp_link_discard(fr_tcp_link *link)
{
    fr_poller_watch(poller_of(link), &link->watch, 0);
    link->watch.fd = -1;
    tcp_close(&link->link);
}
