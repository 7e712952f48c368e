/*
 * Sharing a long frame between a link's flows.
 *
 * Each chunk goes to the flow that would finish it first, judging by what its socket holds and by
 * the rate at which it has been emptied. That shares the work in proportion to speed, and makes the
 * chunks arrive nearly in order, as the receiver needs them to.
 *
 * Clouds cap each flow, and nothing but a trial shows it. So a sender that keeps its sockets busy
 * doubles the flows on each path for as long as that pays.
 */
#include <linux/tcp.h> /* libc's tcp_info lacks the counts that are used here */

#include "transport/tcp/tcp.h"

#define SAMPLE_PERIOD (10 * FR_MILLISECOND)

/* The kernel counts time in ticks, of up to 10 ms. */
#define SHORTEST_SAMPLE (20 * FR_MILLISECOND)
#define SHORTEST_TRIAL (40 * FR_MILLISECOND)

/* A flow that seems too slow to be given anything is not measured again, so its rate creeps up. */
#define BENEFIT_OF_DOUBT 1.1

#define FIRST_RETRIAL FR_SECOND
#define RAREST_RETRIAL (64 * FR_SECOND)
#define WORTHWHILE_GAIN 1.3
#define WARMING_MEASUREMENTS 2

/* A chunk is long enough to be worth its system calls, and short enough to share a frame evenly. */
#define CHUNK_SECONDS 100e-6
#define SHORTEST_CHUNK (64 * FR_KIB)
#define LONGEST_CHUNK (2 * FR_MIB)

/* Until the dialler has had its answer, it would take the rail's loss for a harmless one. */
static bool is_agreed(const fr_flow *rail)
{
    return rail->link->dialled ? !rail->awaits_key : rail->in.open || rail->in.is_past_first;
}

static bool is_usable(const fr_flow *flow, unsigned paths)
{
    return flow == flow->link->main ||
           (flow->current && is_agreed(flow) && !flow->error && flow->position.path < paths &&
            flow->position.place < flow->link->stripe.flows);
}

/* Measuring */

/* Time in which the receiver's window held the flow up says nothing of its path. */
static fr_flow_counts read_counts(const fr_flow *flow)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    getsockopt(flow->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    return (fr_flow_counts){info.tcpi_bytes_acked, info.tcpi_busy_time * FR_MICROSECOND,
                            (info.tcpi_busy_time - info.tcpi_rwnd_limited) * FR_MICROSECOND};
}

static void update_rate(fr_flow *flow)
{
    fr_flow_counts *before = &flow->speed.at_sample, now = flow->speed.latest = read_counts(flow);
    if (now.sending < before->sending + SHORTEST_SAMPLE)
        return;
    /* A few bytes that waited for a delayed acknowledgement would make it too slow ever to use. */
    if (now.acknowledged - before->acknowledged < 2 * SHORTEST_CHUNK) {
        if (!fr_tcp_unacknowledged(flow->watch.fd))
            *before = now;
        return;
    }
    double rate = (double)(now.acknowledged - before->acknowledged + 1) * FR_SECOND /
                  (double)(now.sending - before->sending);
    flow->speed.rate = flow->speed.rate > 0 ? (3 * flow->speed.rate + rate) / 4 : rate;
    *before = now;
}

/* The rate of all flows together since the last call that gave one; or zero, if it is too soon. */
static double measure_together(fr_tcp_link *link, unsigned paths, unsigned *usable)
{
    uint64_t bytes = 0, busy = 0;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!is_usable(flow, paths))
            continue;
        update_rate(flow);
        bytes += flow->speed.latest.acknowledged - flow->speed.at_trial.acknowledged;
        busy = fr_max(busy, flow->speed.latest.busy - flow->speed.at_trial.busy);
        ++*usable;
    }
    if (busy < SHORTEST_TRIAL)
        return 0;
    double together = (double)bytes * FR_SECOND / (double)busy;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        bool was_idle = flow->speed.latest.acknowledged == flow->speed.at_trial.acknowledged;
        if (was_idle && is_usable(flow, paths) && flow->speed.rate < together)
            flow->speed.rate *= BENEFIT_OF_DOUBT;
        flow->speed.at_trial = flow->speed.latest;
    }
    return together;
}

static void end_trial(fr_tcp_link *link, uint64_t now)
{
    link->stripe.rate_before = 0;
    link->stripe.trial_period =
        fr_min(fr_max(2 * link->stripe.trial_period, FIRST_RETRIAL), RAREST_RETRIAL);
    link->stripe.trial_at = now + link->stripe.trial_period;
}

/*
 * The first measurement after a change is of the backlog from before it. The second may still be of
 * a slow start, so it counts only if it shows a gain.
 */
static void review_flow_count(fr_tcp_link *link, unsigned paths, uint64_t now)
{
    unsigned usable = 0;
    double rate = measure_together(link, paths, &usable);
    if (usable != link->stripe.usable)
        link->stripe.warming = WARMING_MEASUREMENTS;
    link->stripe.usable = usable;
    if (rate <= 0 || now < link->stripe.trial_at)
        return;
    bool has_gained = rate >= WORTHWHILE_GAIN * link->stripe.rate_before;
    if (link->stripe.warming == WARMING_MEASUREMENTS || (link->stripe.warming && !has_gained)) {
        link->stripe.warming--;
    } else if (!has_gained) {
        link->stripe.flows /= 2;
        end_trial(link, now);
    } else if (link->stripe.flows == FR_MOST_FLOWS_PER_PATH) {
        end_trial(link, now);
    } else {
        link->stripe.rate_before = rate;
        link->stripe.flows *= 2;
        link->stripe.warming = WARMING_MEASUREMENTS;
    }
}

/* Choosing */

static double larger(double a, double b)
{
    return a > b ? a : b;
}

fr_flow *fr_tcp_choose_flow(fr_tcp_link *link, unsigned paths, size_t *length)
{
    uint64_t now = fr_now_coarse();
    if (now >= link->stripe.sample_at) {
        link->stripe.sample_at = now + SAMPLE_PERIOD;
        review_flow_count(link, paths, now);
    }
    fr_tcp_want_rails(link, paths, link->stripe.flows);

    /* Flows on one path count as equals, since one that is little used measures as slow. */
    unsigned usable = 0;
    double rates[FR_MAX_RAILS] = {0};
    double fastest = 1; /* which a path is taken to be until it has been measured */
    fr_list_each (at, &link->flows) {
        const fr_flow *flow = fr_flow_at(at);
        if (!is_usable(flow, paths))
            continue;
        usable++;
        rates[flow->position.path] = larger(rates[flow->position.path], flow->speed.rate);
        fastest = larger(fastest, flow->speed.rate);
    }
    size_t chunk = fr_max((size_t)(fastest * CHUNK_SECONDS), SHORTEST_CHUNK);
    chunk = usable == 1 ? LONGEST_CHUNK : fr_min(chunk, LONGEST_CHUNK);
    *length = *length < chunk + SHORTEST_CHUNK / 2 ? *length : chunk;

    fr_flow *best = link->main;
    double soonest = 0;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (usable == 1 || !is_usable(flow, paths))
            continue;
        double finish = (double)(fr_tcp_unacknowledged(flow->watch.fd) + *length) /
                        (rates[flow->position.path] > 0 ? rates[flow->position.path] : fastest);
        if (soonest == 0 || finish < soonest) {
            best = flow;
            soonest = finish;
        }
    }
    return best;
}
