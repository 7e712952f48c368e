/*
 * The report in Prometheus's text exposition format. There are series for each worker, and none for
 * each pair, of which a job would have the square of its size.
 */
#include "formats.h"

#include <inttypes.h>

/* What a worker has over one transport. */
typedef struct {
    bool is_used;
    ferrule_board_traffic_t traffic;
    ferrule_board_traffic_t unsettled; /* the part that may yet pass to another transport */
    uint64_t peers[FERRULE_BOARD_STATES];
    uint64_t queued, outstanding, unreceived, resumes, errors;
    double oldest_age;
} subtotal;

typedef struct {
    const report_worker *worker;
    subtotal transports[FERRULE_BOARD_TRANSPORTS];
} row;

typedef struct {
    FILE *stream;
    const char *name; /* of the family that is being written */
    const row *rows, *end;
} writer;

static void add_peer(subtotal *sum, const report_peer *peer)
{
    report_add_traffic(&sum->traffic, &peer->traffic);
    if (peer->state == FERRULE_BOARD_CONNECTING && peer->transport != FERRULE_BOARD_SHM)
        report_add_traffic(&sum->unsettled, &peer->traffic);
    sum->is_used = true;
    sum->peers[peer->state]++;
    sum->queued += peer->queued;
    sum->outstanding += peer->outstanding;
    sum->unreceived += peer->unreceived;
    sum->resumes += peer->resumes;
    sum->errors += peer->errors;
    if (peer->oldest_age > sum->oldest_age)
        sum->oldest_age = peer->oldest_age;
}

static void fill_row(row *into, const report_worker *worker)
{
    into->worker = worker;
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS; i++) {
        into->transports[i].traffic = worker->forgotten[i];
        into->transports[i].is_used = report_has_forgotten(worker, i);
        into->transports[i].resumes = worker->forgotten_faults[i].resumes;
        into->transports[i].errors = worker->forgotten_faults[i].errors;
    }
    for (size_t i = 0; i < worker->peer_count; i++)
        add_peer(&into->transports[worker->peers[i].transport], &worker->peers[i]);
}

/* Syntax */

static void start_family(writer *out, const char *name, const char *type, const char *help)
{
    out->name = name;
    fprintf(out->stream, "# HELP ferrule_%s %s\n# TYPE ferrule_%s %s\n", name, help, name, type);
}

/* A report's strings have no line feed, which is the third character that the format escapes. */
static void write_label(writer *out, char before, const char *name, const char *value)
{
    fprintf(out->stream, "%c%s=\"", before, name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            putc('\\', out->stream);
        putc(*value, out->stream);
    }
    putc('"', out->stream);
}

static void add_label(writer *out, const char *name, const char *value)
{
    write_label(out, ',', name, value);
}

static void start_job_sample(writer *out, const report_job *job)
{
    fprintf(out->stream, "ferrule_%s", out->name);
    write_label(out, '{', "job_name", job->name);
}

/* These labels last as long as the worker. Its job's name may not, if that had to be made up. */
static void start_worker_sample(writer *out, const report_worker *worker)
{
    fprintf(out->stream, "ferrule_%s{worker=\"0x%016" PRIx64 "\"", out->name, worker->id);
    if (worker->rank >= 0)
        fprintf(out->stream, ",rank=\"%d\"", worker->rank);
}

static void start_transport_sample(writer *out, const row *at, size_t transport)
{
    start_worker_sample(out, at->worker);
    add_label(out, "transport", transport_names[transport]);
}

static void end_with_count(writer *out, uint64_t count)
{
    fprintf(out->stream, "} %" PRIu64 "\n", count);
}

static void end_with_seconds(writer *out, double seconds)
{
    fprintf(out->stream, "} %.3f\n", seconds > 0 ? seconds : 0);
}

/* Families */

static void write_jobs(writer *out, const report *all)
{
    const report_job *end = all->job_count ? all->jobs + all->job_count : all->jobs;
    start_family(out, "job_status", "gauge", "1 for the job's status, and 0 for the others.");
    for (const report_job *job = all->jobs; job != end; job++) {
        for (size_t status = 0; status < STATUSES; status++) {
            start_job_sample(out, job);
            add_label(out, "status", status_names[status]);
            end_with_count(out, job->status == status);
        }
    }
    start_family(out, "job_findings", "gauge", "The verdict's findings.");
    for (const report_job *job = all->jobs; job != end; job++) {
        size_t counts[FINDING_KINDS] = {0};
        for (size_t i = 0; i < job->finding_count; i++)
            counts[job->findings[i].kind]++;
        for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
            start_job_sample(out, job);
            add_label(out, "kind", finding_names[kind]);
            end_with_count(out, counts[kind]);
        }
    }
}

static void write_identities(writer *out)
{
    start_family(out, "worker_info", "gauge", "Always 1. The labels say whose worker it is.");
    for (const row *at = out->rows; at != out->end; at++) {
        start_worker_sample(out, at->worker);
        add_label(out, "job_name", at->worker->job->name);
        add_label(out, "host", at->worker->host);
        fprintf(out->stream, ",pid=\"%" PRIu32 "\"", at->worker->pid);
        add_label(out, "program", at->worker->program);
        add_label(out, "client", at->worker->client);
        end_with_count(out, 1);
    }
    start_family(out, "worker_state", "gauge", "1 for its process's state, and 0 for the others.");
    for (const row *at = out->rows; at != out->end; at++) {
        for (size_t state = 0; state < PROCESS_STATES; state++) {
            start_worker_sample(out, at->worker);
            add_label(out, "state", process_state_names[state]);
            end_with_count(out, at->worker->state == state);
        }
    }
}

static double longest_wait(const report_worker *worker)
{
    double longest = 0;
    for (size_t i = 0; i < worker->job->wait_count; i++) {
        const report_wait *wait = &worker->job->waits[i];
        if (wait->from == worker && wait->age > longest)
            longest = wait->age;
    }
    return longest;
}

static void write_workers(writer *out)
{
    start_family(out, "worker_away_seconds", "gauge", "Time since it last called progress.");
    for (const row *at = out->rows; at != out->end; at++) {
        start_worker_sample(out, at->worker);
        end_with_seconds(out, at->worker->away_age);
    }
    start_family(out, "worker_wait_seconds", "gauge", "Its longest wait that the verdict counts.");
    for (const row *at = out->rows; at != out->end; at++) {
        start_worker_sample(out, at->worker);
        end_with_seconds(out, longest_wait(at->worker));
    }
    start_family(out, "pending_receives", "gauge", "Tagged receives that nothing has matched.");
    for (const row *at = out->rows; at != out->end; at++) {
        start_worker_sample(out, at->worker);
        end_with_count(out, at->worker->receives);
    }
    start_family(out, "unreceived_messages", "gauge",
                 "Tagged messages that no receive has matched.");
    for (const row *at = out->rows; at != out->end; at++) {
        start_worker_sample(out, at->worker);
        end_with_count(out, at->worker->unreceived);
    }
}

/* Each of these writes a transport's samples of one family. */
typedef void sample_writer(writer *out, const row *at, size_t transport, size_t offset);

static void write_count(writer *out, const row *at, size_t transport, size_t offset)
{
    start_transport_sample(out, at, transport);
    end_with_count(out, *(const uint64_t *)((const char *)&at->transports[transport] + offset));
}

/*
 * A listener's client may move from TCP to shared memory, and RDMA may fall back to TCP, each with
 * what was sent while it connected. A fall would be taken for a reset, whereas a gap does no harm.
 * Nor can that part just be left out, since a link that connects anew carries on from old counts.
 */
static void write_traffic(writer *out, const row *at, size_t transport, size_t offset)
{
    const subtotal *sum = &at->transports[transport];
    if (!*(const uint64_t *)((const char *)&sum->unsettled + offset))
        write_count(out, at, transport, offsetof(subtotal, traffic) + offset);
}

static void write_seconds(writer *out, const row *at, size_t transport, size_t offset)
{
    start_transport_sample(out, at, transport);
    end_with_seconds(out, *(const double *)((const char *)&at->transports[transport] + offset));
}

static void write_states(writer *out, const row *at, size_t transport, size_t offset)
{
    const uint64_t *peers = (const uint64_t *)((const char *)&at->transports[transport] + offset);
    for (size_t state = 0; state < FERRULE_BOARD_STATES; state++) {
        start_transport_sample(out, at, transport);
        add_label(out, "state", peer_state_names[state]);
        end_with_count(out, peers[state]);
    }
}

#define TOTAL(member) offsetof(subtotal, member)
#define WAY(way, member) offsetof(ferrule_board_traffic_t, ways[FERRULE_BOARD_##way].member)

static const struct {
    const char *name, *type, *help;
    sample_writer *write;
    size_t offset;
} transport_families[] = {
    {"sent_messages_total", "counter", "Messages sent.", write_traffic, WAY(SENT, count)},
    {"sent_bytes_total", "counter", "Bytes of messages sent.", write_traffic, WAY(SENT, bytes)},
    {"received_messages_total", "counter", "Messages received.", write_traffic,
     WAY(RECEIVED, count)},
    {"received_bytes_total", "counter", "Bytes of messages received.", write_traffic,
     WAY(RECEIVED, bytes)},
    {"puts_total", "counter", "Puts started.", write_traffic, WAY(PUT, count)},
    {"put_bytes_total", "counter", "Bytes of puts started.", write_traffic, WAY(PUT, bytes)},
    {"gets_total", "counter", "Gets started.", write_traffic, WAY(GOT, count)},
    {"get_bytes_total", "counter", "Bytes of gets started.", write_traffic, WAY(GOT, bytes)},
    {"atomics_total", "counter", "Atomic operations started.", write_traffic, WAY(ATOMIC, count)},
    {"resumes_total", "counter", "Connections resumed after a failure.", write_count,
     TOTAL(resumes)},
    {"errors_total", "counter", "Channels that failed, or ended with operations unfinished.",
     write_count, TOTAL(errors)},
    {"peers", "gauge", "Peers, by the state of the channel to them.", write_states, TOTAL(peers)},
    {"queued_operations", "gauge", "Operations that wait for a link or for credit.", write_count,
     TOTAL(queued)},
    {"outstanding_operations", "gauge", "Operations that wait for a peer, or are being copied.",
     write_count, TOTAL(outstanding)},
    {"oldest_operation_seconds", "gauge", "Age of the oldest queued or outstanding operation.",
     write_seconds, TOTAL(oldest_age)},
    {"unreceived_bytes", "gauge", "Bytes from peers that weigh on the budget.", write_count,
     TOTAL(unreceived)},
};

static void write_transports(writer *out)
{
    for (size_t i = 0; i < sizeof transport_families / sizeof *transport_families; i++) {
        start_family(out, transport_families[i].name, transport_families[i].type,
                     transport_families[i].help);
        for (const row *at = out->rows; at != out->end; at++) {
            for (size_t transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++) {
                if (at->transports[transport].is_used)
                    transport_families[i].write(out, at, transport, transport_families[i].offset);
            }
        }
    }
}

void prometheus_write(report *all, FILE *stream)
{
    row *rows = report_allocate(all, all->worker_count, sizeof *rows), *end = rows;
    for (size_t i = 0; i < all->job_count; i++) {
        for (size_t j = 0; j < all->jobs[i].worker_count; j++)
            fill_row(end++, all->jobs[i].workers[j]);
    }
    writer out = {stream, NULL, rows, end};
    write_jobs(&out, all);
    write_identities(&out);
    write_workers(&out);
    write_transports(&out);
}
