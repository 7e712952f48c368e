#include "print.h"
#include "jobs.h"
#include "tags.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    COLUMNS = 100,
    LABEL_COLUMNS = 28, /* a longer label has a line to itself */
    COUNT_COLUMNS = 17,

    /* How much is shown unless everything is asked for. */
    FINDING_LIMIT = 8,
    WORKER_LIMIT = 8,
    PEER_LIMIT = 7,
    OPERATION_LIMIT = 6,
};

/* In seconds: a worker that called progress more recently is not said to be away. */
#define AWAY 1.0

typedef struct {
    report *all;
    FILE *stream;
    print_detail detail;
    int label_width;
    bool left_out;
} printer;

#define TEXT(...) report_format(out->all, __VA_ARGS__)

/* Text */

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

/* The columns that a byte adds. A character that the locale does not know is taken to fill one. */
static int width_at(const char *at)
{
    if (isascii((unsigned char)*at) || !starts_character(*at))
        return starts_character(*at);
    wchar_t character;
    size_t left = strnlen(at, MB_LEN_MAX);
    int width = mbrtowc(&character, at, left, &(mbstate_t){0}) <= left ? wcwidth(character) : -1;
    return width < 0 ? 1 : width;
}

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += width_at(text);
    return width;
}

/* An age stays on one line with its unit. */
static bool may_break_at(const char *at)
{
    return at[0] == ' ' && (at[1] != 's' || isalnum((unsigned char)at[2]));
}

/* Finishes a line that has reached `column`, going on below from `indent` if need be. */
static void print_wrapped(printer *out, int column, int indent, const char *text)
{
    for (;;) {
        const char *end = text, *space = NULL;
        for (; *end && column + width_at(end) <= COLUMNS; end++) {
            column += width_at(end);
            space = may_break_at(end) ? end : space;
        }
        if (*end && !may_break_at(end) && space)
            end = space;
        fprintf(out->stream, "%.*s\n", (int)(end - text), text);
        text = end + strspn(end, " ");
        if (!*text)
            return;
        column = fprintf(out->stream, "%*s", indent, "");
    }
}

static void print_line(printer *out, int indent, const char *text)
{
    fprintf(out->stream, "%*s", indent, "");
    print_wrapped(out, indent, indent + 2, text);
}

static const char *join(printer *out, const char *list, const char *item)
{
    if (!*list || !*item)
        return *list ? list : item;
    return TEXT("%s; %s", list, item);
}

static const char *counted(printer *out, uint64_t count, const char *noun)
{
    return TEXT("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static size_t limited(const printer *out, size_t count, size_t limit)
{
    return out->detail == PRINT_EVERYTHING || count <= limit ? count : limit;
}

static void print_rest(printer *out, int indent, size_t rest, const char *noun)
{
    if (rest)
        print_line(out, indent, TEXT("... and %s", counted(out, rest, TEXT("more %s", noun))));
    out->left_out |= rest > 0;
}

/* The table: a row has a label, the messages and bytes each way, and a state. Details go below. */

static void print_row(printer *out, const char *label, const char *sent, const char *received,
                      const char *state)
{
    if (width_of(label) > out->label_width) {
        print_line(out, 2, label);
        label = "";
    }
    fprintf(out->stream, "  %s%*s%*s%*s   ", label, out->label_width - width_of(label), "",
            COUNT_COLUMNS, sent, COUNT_COLUMNS, received);
    int column = 2 + out->label_width + 2 * COUNT_COLUMNS + 3;
    print_wrapped(out, column, column, state);
}

static const char *describe_count(printer *out, ferrule_board_count_t moved)
{
    return moved.count || moved.bytes ? TEXT("%s %9s", COUNT(moved.count), BYTES(moved.bytes))
                                      : "-";
}

static void print_traffic(printer *out, const char *label, const ferrule_board_traffic_t *traffic,
                          const char *state)
{
    print_row(out, label, describe_count(out, traffic->ways[FERRULE_BOARD_SENT]),
              describe_count(out, traffic->ways[FERRULE_BOARD_RECEIVED]), state);
}

static void fit_label(printer *out, const char *label)
{
    int width = width_of(label);
    if (width > out->label_width && width <= LABEL_COLUMNS)
        out->label_width = width;
}

/* Choosing what to show */

typedef struct {
    void *item;
    double urgency, bytes;
    size_t place;
} candidate;

static int compare_places(const void *left, const void *right)
{
    return ORDER(((const candidate *)left)->place, ((const candidate *)right)->place);
}

static int compare_interest(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    int order = ORDER(b->urgency, a->urgency);
    if (!order)
        order = ORDER(b->bytes, a->bytes);
    return order ? order : compare_places(a, b);
}

/* Moves the most urgent, and then the busiest, to the front in their places' order. */
static size_t choose(const printer *out, candidate *candidates, size_t count, size_t limit)
{
    size_t chosen = limited(out, count, limit);
    qsort(candidates, count, sizeof *candidates, compare_interest);
    qsort(candidates, chosen, sizeof *candidates, compare_places);
    return chosen;
}

static double bytes_of(const ferrule_board_traffic_t *traffic)
{
    double bytes = 0;
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++)
        bytes += (double)traffic->ways[way].bytes;
    return bytes;
}

/* Peers */

static const char *peer_label(printer *out, const report_worker *worker, const report_peer *peer)
{
    const char *label = jobs_peer_label(out->all, peer);
    if (peer->worker && peer->worker->job != worker->job)
        return TEXT("%s of job %s", label, peer->worker->job->name);
    return label;
}

static const char *describe_accesses(printer *out, const ferrule_board_traffic_t *traffic)
{
    static const char *const nouns[FERRULE_BOARD_WAYS] = {[FERRULE_BOARD_PUT] = "put",
                                                          [FERRULE_BOARD_GOT] = "get",
                                                          [FERRULE_BOARD_ATOMIC] = "atomic"};
    const char *text = "";
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++) {
        ferrule_board_count_t moved = traffic->ways[way];
        if (nouns[way] && moved.count)
            text = join(out, text,
                        TEXT("%s (%s)", counted(out, moved.count, nouns[way]), BYTES(moved.bytes)));
    }
    return text;
}

static const char *describe_queues(printer *out, const report_peer *peer)
{
    const char *text = "";
    if (peer->queued || peer->outstanding) {
        text = TEXT("%" PRIu64 " queued, %" PRIu64 " outstanding", peer->queued, peer->outstanding);
        if (peer->oldest_age >= 0)
            text = TEXT("%s, the oldest for %s", text, SECONDS(peer->oldest_age));
    }
    if (peer->held_age >= 0)
        text = join(out, text, TEXT("held by its budget for %s", SECONDS(peer->held_age)));
    if (peer->at_limit)
        text = join(out, text, TEXT("%s unreceived, which is the limit", BYTES(peer->unreceived)));
    return text;
}

static const char *describe_faults(printer *out, const report_peer *peer)
{
    const char *text = peer->resumes ? counted(out, peer->resumes, "resume") : "";
    if (peer->errors)
        text = join(out, text, counted(out, peer->errors, "error"));
    return join(out, text, peer->cause);
}

static void print_peer(printer *out, const report_worker *worker, const report_peer *peer)
{
    const char *state = transport_names[peer->transport];
    if (*peer->devices)
        state = TEXT("%s (%s)", state, peer->devices);
    if (peer->state != FERRULE_BOARD_OPEN)
        state = TEXT("%s, %s", state, peer_state_names[peer->state]);
    if (peer->ended_age >= 0)
        state = TEXT("%s %s ago", state, SECONDS(peer->ended_age));
    print_traffic(out, TEXT("  %s", peer_label(out, worker, peer)), &peer->traffic, state);

    const char *details = join(out, describe_accesses(out, &peer->traffic),
                               join(out, describe_queues(out, peer), describe_faults(out, peer)));
    if (*details)
        print_line(out, 6, details);
}

static double peer_urgency(const report_peer *peer)
{
    if (peer->state == FERRULE_BOARD_LOST || peer->state == FERRULE_BOARD_RESUMING)
        return 3;
    if (peer->queued || peer->outstanding || peer->at_limit)
        return 2;
    return peer->errors || peer->resumes || peer->unreceived;
}

static void print_peers(printer *out, const report_worker *worker)
{
    candidate *peers = report_allocate(out->all, worker->peer_count, sizeof *peers);
    for (size_t i = 0; i < worker->peer_count; i++) {
        report_peer *peer = &worker->peers[i];
        size_t rank = (unsigned)(peer->worker ? peer->worker->rank : peer->rank);
        peers[i] = (candidate){peer, peer_urgency(peer), bytes_of(&peer->traffic),
                               rank * worker->peer_count + i};
    }
    size_t shown = choose(out, peers, worker->peer_count, PEER_LIMIT);
    for (size_t i = 0; i < shown; i++)
        print_peer(out, worker, peers[i].item);
    print_rest(out, 4, worker->peer_count - shown, "peer");
}

/* Operations */

/* A receive names no peer, but an MPI's tag may. */
static const char *describe_other_end(printer *out, const report_worker *worker,
                                      const report_operation *operation)
{
    mpi_envelope envelope;
    if (operation->peer)
        return peer_label(out, worker, operation->peer);
    if (operation->kind > FERRULE_BOARD_UNRECEIVED || !tags_decode(worker, operation, &envelope))
        return NULL;
    if (envelope.source < 0)
        return "any rank";
    return TEXT("%srank %" PRId64, envelope.is_world ? "" : "the communicator's ", envelope.source);
}

static const char *describe_operation(printer *out, const report_worker *worker,
                                      const report_operation *operation)
{
    static const struct {
        const char *what, *towards;
    } words[FERRULE_BOARD_KINDS] = {
        [FERRULE_BOARD_RECEIVE] = {"pending receive", "from"},
        [FERRULE_BOARD_PROBE] = {"probe for a message", "from"},
        [FERRULE_BOARD_UNRECEIVED] = {"unreceived message", "from"},
        [FERRULE_BOARD_OFFER] = {"unmatched send", "to"},
        [FERRULE_BOARD_HELD] = {"held send", "to"},
        [FERRULE_BOARD_QUEUED] = {"queued on the link", "to"},
        [FERRULE_BOARD_STREAM_RECEIVE] = {"pending stream receive", "from"},
        [FERRULE_BOARD_FLUSH] = {"flush or close of the link", "to"},
        [FERRULE_BOARD_ANSWER] = {"awaiting an answer", "from"},
        [FERRULE_BOARD_COPY] = {"copying", "to or from"},
    };
    const char *text = words[operation->kind].what;
    const char *other = describe_other_end(out, worker, operation);
    if (other)
        text = TEXT("%s %s %s", text, words[operation->kind].towards, other);
    if (operation->has_tag)
        text = TEXT("%s, %s", text, tags_describe(out->all, worker, operation));
    if (operation->length)
        text = TEXT("%s, %s", text, BYTES(operation->length));
    return TEXT("* %s, for %s", text, SECONDS(operation->age));
}

/* The oldest of each kind comes before the second of any, so that no long queue hides the rest. */
static void print_operations(printer *out, const report_worker *worker)
{
    candidate *operations = report_allocate(out->all, worker->operation_count, sizeof *operations);
    size_t seen[FERRULE_BOARD_KINDS] = {0};
    for (size_t i = 0; i < worker->operation_count; i++) {
        report_operation *operation = &worker->operations[i];
        operations[i] = (candidate){operation, -(double)seen[operation->kind]++, 0, i};
    }
    size_t shown = choose(out, operations, worker->operation_count, OPERATION_LIMIT);
    for (size_t i = 0; i < shown; i++)
        print_line(out, 4, describe_operation(out, worker, operations[i].item));
    print_rest(out, 4, worker->operation_count - shown, "operation");
    if (worker->receives > seen[FERRULE_BOARD_RECEIVE] ||
        worker->unreceived > seen[FERRULE_BOARD_UNRECEIVED])
        print_line(out, 4,
                   TEXT("* in all, at least %s and %s",
                        counted(out, worker->receives, "pending receive"),
                        counted(out, worker->unreceived, "unreceived message")));
}

/* Workers */

static const char *describe_activity(printer *out, const report_worker *worker)
{
    const char *state = process_state_names[worker->state];
    if (worker->closed || worker->state == PROCESS_EXITED)
        return worker->closed ? "closed" : state;
    if (worker->state != PROCESS_STOPPED && worker->asleep_age >= 0)
        return TEXT("asleep for %s", SECONDS(worker->asleep_age));
    if (worker->state != PROCESS_STOPPED && worker->away_age < AWAY)
        return "polling";
    return TEXT("%s, away for %s", state, SECONDS(worker->away_age));
}

static void print_worker(printer *out, const report_worker *worker, bool names_host)
{
    ferrule_board_traffic_t total = report_total(worker);
    const char *state = describe_activity(out, worker);
    if (worker->rank >= 0)
        state = TEXT("%s; process %u%s%s", state, worker->pid, names_host ? " on " : "",
                     names_host ? worker->host : "");
    if (strcmp(worker->program, worker->job->workers[0]->program) != 0)
        state = join(out, state, worker->program);
    print_traffic(out, worker->label, &total, state);
    print_peers(out, worker);
    print_operations(out, worker);
}

static void print_workers(printer *out, const report_job *job, bool spans_hosts)
{
    candidate *workers = report_allocate(out->all, job->worker_count, sizeof *workers);
    out->label_width = width_of("Worker, and peers");
    for (size_t i = 0; i < job->worker_count; i++) {
        ferrule_board_traffic_t total = report_total(job->workers[i]);
        workers[i] = (candidate){job->workers[i], 0, bytes_of(&total), i};
        fit_label(out, TEXT("  %s", job->workers[i]->label));
    }
    /* Every finding's cause comes before any of those that it holds up. */
    for (size_t i = 0; i < job->finding_count; i++) {
        for (size_t j = 0; j < job->findings[i].worker_count; j++) {
            const report_worker *named = job->findings[i].workers[j];
            double urgency = (j == 0) + 1.0 / (double)(i + j + 2);
            if (named->job == job && urgency > workers[named->index].urgency)
                workers[named->index].urgency = urgency;
        }
    }
    size_t shown = choose(out, workers, job->worker_count, WORKER_LIMIT);
    fputc('\n', out->stream);
    print_row(out, "Worker, and peers", "Sent", "Received", "State");
    for (size_t i = 0; i < shown; i++)
        print_worker(out, workers[i].item, spans_hosts);
    print_rest(out, 2, job->worker_count - shown, "worker");
}

/* Jobs */

static int compare_strings(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static size_t count_hosts(printer *out, const report_job *job)
{
    const char **hosts = report_allocate(out->all, job->worker_count, sizeof *hosts);
    for (size_t i = 0; i < job->worker_count; i++)
        hosts[i] = job->workers[i]->host;
    qsort(hosts, job->worker_count, sizeof *hosts, compare_strings);
    size_t count = 1;
    for (size_t i = 1; i < job->worker_count; i++)
        count += strcmp(hosts[i - 1], hosts[i]) != 0;
    return count;
}

static const char *describe_members(printer *out, const report_job *job)
{
    size_t ranks = 0;
    for (size_t i = 0; i < job->worker_count; i++) {
        int rank = job->workers[i]->rank;
        ranks += rank >= 0 && (i == 0 || rank != job->workers[i - 1]->rank);
    }
    if (!ranks)
        return counted(out, job->worker_count, "worker");
    if (job->size > 0 && ranks < (size_t)job->size)
        return TEXT("%zu of %d ranks", ranks, job->size);
    return counted(out, ranks, "rank");
}

static void print_job(printer *out, const report_job *job)
{
    const report_worker *first = job->workers[0];
    size_t hosts = count_hosts(out, job);
    print_line(out, 0,
               TEXT("Job %s (%s%s%s on %s) is %s.", job->name, first->program,
                    *first->program ? ", " : "", describe_members(out, job),
                    hosts > 1 ? counted(out, hosts, "host") : first->host,
                    status_names[job->status]));
    size_t shown = limited(out, job->finding_count, FINDING_LIMIT);
    for (size_t i = 0; i < shown; i++)
        print_line(out, 2, job->findings[i].text);
    print_rest(out, 2, job->finding_count - shown, "finding");
    if (out->detail != PRINT_VERDICT)
        print_workers(out, job, hosts > 1);
}

void print_report(report *all, print_detail detail, FILE *stream)
{
    printer out = {.all = all, .stream = stream, .detail = detail};

    /* The text is UTF-8 whatever the user's locale, so it is measured as that. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    const char *gap = "";
    for (int status = STATUSES - 1; status >= 0; status--) {
        for (size_t i = 0; i < all->job_count; i++) {
            if (all->jobs[i].status != (report_status)status)
                continue;
            fputs(gap, stream);
            print_job(&out, &all->jobs[i]);
            gap = "\n";
        }
    }
    if (out.left_out && detail != PRINT_VERDICT)
        fputs("\nWhat is in trouble or busiest is shown. Add --all for the rest.\n", stream);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
}
