#include "totals.h"

static void add_traffic(totals *sum, const ferrule_board_traffic_t *traffic, unsigned transport)
{
    ferrule_board_count_t out = report_outward(traffic), in = report_inward(traffic, true);
    sum->out_count += (double)out.count;
    sum->out_bytes += (double)out.bytes;
    sum->in_count += (double)in.count;
    sum->in_bytes += (double)in.bytes;
    if (out.count || in.count)
        sum->transports |= 1U << transport;
}

static void add_peer(totals *sum, const report_peer *peer)
{
    add_traffic(sum, &peer->traffic, peer->transport);
    sum->pending += (double)peer->queued + (double)peer->outstanding;
    if (peer->state == FERRULE_BOARD_OPEN)
        sum->transports |= 1U << peer->transport;
}

totals totals_of_peer(const report_peer *peer)
{
    totals sum = {.transports = 1U << peer->transport};
    add_peer(&sum, peer);
    return sum;
}

totals totals_of_worker(const report_worker *worker)
{
    totals sum = {0};
    for (unsigned transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++)
        add_traffic(&sum, &worker->forgotten[transport], transport);
    for (size_t i = 0; i < worker->peer_count; i++)
        add_peer(&sum, &worker->peers[i]);
    return sum;
}

const char *totals_transports(report *all, unsigned transports)
{
    if (transports != 1U << FERRULE_BOARD_SELF)
        transports &= ~(1U << FERRULE_BOARD_SELF);
    const char *names = NULL;
    for (unsigned transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++) {
        const char *name = transport_names[transport];
        if (transports & 1U << transport)
            names = names ? report_format(all, "%s+%s", names, name) : name;
    }
    return names ? names : "-";
}

const char *totals_state(const report_worker *worker)
{
    if (worker->closed && worker->state != PROCESS_EXITED)
        return "closed";
    return process_state_names[worker->state];
}
