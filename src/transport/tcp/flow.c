/*
 * One connection of a link.
 *
 * Linux lets a program read all that its kernel has acknowledged, even after a reset. So a sender
 * may forget what has been acknowledged, provided that the receiver never closes a flow before it
 * has drained it.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

int fr_tcp_socket_error(int fd)
{
    int error = 0;
    socklen_t length = sizeof error;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
    return error;
}

void fr_flow_fail(fr_flow *flow, int error)
{
    flow->error = flow->error ? flow->error : error;
    flow->in.ready = true;
    fr_tcp_link_nudge(flow->link);
}

/* A flow that is ahead can use only news of an error, and needs that only once. */
void fr_flow_watch(fr_flow *flow)
{
    uint32_t events = !fr_flow_is_ahead(flow) ? EPOLLIN : flow->error || flow->shut ? 0 : EPOLLERR;
    if (flow->out.full && !flow->error)
        events |= EPOLLOUT;
    if (!fr_poller_watch(fr_tcp_poller(flow->link), &flow->watch, events))
        fr_flow_fail(flow, errno);
}

static void socket_ready(fr_watch *watch, uint32_t events)
{
    fr_flow *flow = fr_container_of(watch, fr_flow, watch);
    fr_tcp_link *link = flow->link;
    if (events & EPOLLERR)
        fr_flow_fail(flow, fr_tcp_socket_error(watch->fd));
    if (events & EPOLLOUT) {
        flow->out.full = false;
        fr_tcp_catch_up(link);
        fr_flow_watch(flow);
    }
    flow->in.ready |= events != EPOLLOUT;
    if (events != EPOLLOUT || link->untidy || link->closed)
        fr_tcp_link_read(link);
}

fr_flow *fr_flow_add(fr_tcp_link *link, int fd, fr_tcp_position position)
{
    fr_flow *flow = calloc(1, sizeof *flow);
    if (!flow)
        return NULL;
    flow->watch = (fr_watch){.fd = fd, .ready = socket_ready};
    if (!fr_poller_watch(fr_tcp_poller(link), &flow->watch, EPOLLIN)) {
        free(flow);
        return NULL;
    }
    flow->link = link;
    flow->position = position;
    flow->in.ready = true;
    fr_list_init(&flow->out.runs);
    fr_list_append(&link->flows, &flow->node);
    link->flows_ever++;
    link->tcp->rail_count += fr_tcp_is_further(position);

    fr_route here = fr_route_of_socket(fd, false);
    flow->interface = fr_network_owner(link->tcp->network, &here);
    if (!link->link.caps.local)
        fr_tcp_keep_alive(link->tcp, fd);
    else /* Reno does not pace its packets, and nothing is congested within a host */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    return flow;
}

/* The kernel is not left trying to deliver what a later generation has been given too. */
void fr_flow_close(fr_flow *flow)
{
    fr_tcp_link *link = flow->link;
    const struct linger reset = {.l_onoff = 1};
    if (flow->position.generation != link->generation || (flow->shut && !link->closed))
        setsockopt(flow->watch.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    fr_poller_close(fr_tcp_poller(link), &flow->watch);
    fr_list_each_safe (at, &flow->out.runs)
        free(fr_container_of(at, fr_run, node));
    link->tcp->rail_count -= fr_tcp_is_further(flow->position);
    fr_list_remove(&flow->node);
    free(flow->in.unread);
    free(flow);
}

void fr_flow_shut(fr_flow *flow, int how)
{
    flow->has_fin |= shutdown(flow->watch.fd, how) == 0;
    flow->shut = true;
}

/* From here on the kernel answers new data with a reset, and so acknowledges no more. */
void fr_flow_retire(fr_flow *flow)
{
    fr_flow_shut(flow, SHUT_RDWR);
    flow->in.ready = true;
}

/* What has arrived */

void fr_flow_note_written(fr_flow *flow, uint64_t offset, size_t length)
{
    fr_run *run = &flow->out.run, *earlier;
    if (fr_unlikely(run->end != offset)) {
        if (run->begin == run->end) {
            run->begin = offset;
        } else if ((earlier = malloc(sizeof *earlier))) {
            *earlier = *run;
            fr_list_append(&flow->out.runs, &earlier->node);
            *run = (fr_run){.begin = offset};
        } else {
            run->has_gaps = true;
        }
    }
    run->end = offset + length;
    run->flow_end = flow->out.written;
}

static size_t queued_bytes(int fd, unsigned long kind)
{
    int bytes = INT32_MAX;
    ioctl(fd, kind, &bytes);
    return (size_t)bytes;
}

size_t fr_tcp_unacknowledged(int fd)
{
    return queued_bytes(fd, SIOCOUTQ);
}

/* How many of the flow's bytes are past the queue of this kind. A FIN counts as a byte there. */
static uint64_t bytes_past(const fr_flow *flow, unsigned long kind)
{
    size_t queued = queued_bytes(flow->watch.fd, kind);
    return flow->out.written - fr_min(flow->out.written, queued - (queued && flow->has_fin));
}

/* The heads of records are counted as if they were of the stream, which errs on the safe side. */
static uint64_t first_beyond(const fr_flow *flow, uint64_t past)
{
    const fr_run *run = &flow->out.run;
    fr_list_each (at, &flow->out.runs) {
        if (fr_container_of(at, fr_run, node)->flow_end > past) {
            run = fr_container_of(at, fr_run, node);
            break;
        }
    }
    if (run->flow_end <= past)
        return UINT64_MAX;
    return run->has_gaps ? run->begin
                         : run->end - fr_min(run->end - run->begin, run->flow_end - past);
}

uint64_t fr_flow_first_undelivered(fr_flow *flow)
{
    uint64_t past = bytes_past(flow, SIOCOUTQ);
    fr_list *runs = &flow->out.runs;
    while (!fr_list_empty(runs) && fr_list_first(runs, fr_run, node)->flow_end <= past)
        free(fr_list_pop(runs, fr_run, node));
    return first_beyond(flow, past);
}

uint64_t fr_flow_first_untransmitted(const fr_flow *flow)
{
    return first_beyond(flow, bytes_past(flow, SIOCOUTQNSD));
}
