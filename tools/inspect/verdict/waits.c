#include "waits.h"
#include "inspect/tags.h"

#include <math.h>

enum {
    MOST_MESSAGES = 256 /* unreceived ones, that each receive is compared with */
};

/* Seconds. A wait that is about as old as its operation is given that age, as the table is. */
#define SAME_AGE 2.0

typedef struct {
    const report_operation *operation;
    mpi_envelope envelope;
    party *sender; /* null if unknown */
} message;

/* The worker whose waits are being added. */
typedef struct {
    wait_graph *graph;
    party *process;
    report_worker *worker;
    message messages[MOST_MESSAGES];
    size_t message_count;
} waiter;

static wait_edge *add_wait(const waiter *self, const report_operation *operation, party *to,
                           double age)
{
    if (to && to->detour_of == self->worker)
        to = to->detour;
    wait_edge *wait = report_allocate(self->graph->all, 1, sizeof *wait);
    *wait = (wait_edge){.from = self->process,
                        .to = to,
                        .worker = self->worker,
                        .operation = operation,
                        .age = operation->age - age < SAME_AGE ? operation->age : age,
                        .next_wait = self->process->waits};
    self->process->waits = wait;
    if (to) {
        wait->next_waiter = to->waiters;
        to->waiters = wait;
    }
    return wait;
}

/* A link to a process that is stopped or away is not to blame for being slow to connect. */
static void find_detours(const waiter *self)
{
    wait_graph *graph = self->graph;
    for (size_t i = 0; i < self->worker->peer_count && !graph->has_ended; i++) {
        const report_peer *peer = &self->worker->peers[i];
        bool lost = peer->state == FERRULE_BOARD_LOST;
        if (peer->state == FERRULE_BOARD_OPEN || !(lost || peer_is_live(peer)))
            continue;
        party *target = parties_of_peer(graph, peer);
        if (target->state < PARTY_ABSENT || (lost && !self->process->is_mpi))
            continue;
        target->detour_of = self->worker;
        target->detour = parties_add(graph, (party){.worker = target->worker,
                                                    .label = target->label,
                                                    .state = PARTY_UNREACHED,
                                                    .record = peer});
    }
}

static bool is_receive(const report_operation *operation)
{
    return operation->kind == FERRULE_BOARD_RECEIVE || operation->kind == FERRULE_BOARD_PROBE;
}

static bool is_wait(const report_operation *operation)
{
    return operation->kind != FERRULE_BOARD_UNRECEIVED && operation->kind != FERRULE_BOARD_COPY;
}

/* MPI */

static party *world_source(wait_graph *graph, const mpi_envelope *envelope)
{
    if (!envelope->is_world || envelope->source < 0)
        return NULL;
    return parties_of_rank(graph, (int)envelope->source);
}

static void list_messages(waiter *self)
{
    const report_worker *worker = self->worker;
    for (size_t i = 0; i < worker->operation_count && self->message_count < MOST_MESSAGES; i++) {
        message *next = &self->messages[self->message_count];
        next->operation = &worker->operations[i];
        if (next->operation->kind != FERRULE_BOARD_UNRECEIVED ||
            !tags_decode(worker, next->operation, &next->envelope))
            continue;
        next->sender = next->operation->peer ? parties_of_peer(self->graph, next->operation->peer)
                                             : world_source(self->graph, &next->envelope);
        self->message_count++;
    }
}

static bool same_source(const mpi_envelope *a, const mpi_envelope *b)
{
    return a->numbering == b->numbering && a->source == b->source;
}

/* The halves of a split share a number, so only what has reached this worker can tell. */
static party *find_source(const waiter *self, const mpi_envelope *wanted)
{
    party *source = world_source(self->graph, wanted);
    for (size_t i = 0; i < self->message_count && !source; i++)
        if (same_source(wanted, &self->messages[i].envelope))
            source = self->messages[i].sender;
    return source;
}

static party *guess_source(const waiter *self, const mpi_envelope *wanted)
{
    const wait_graph *graph = self->graph;
    const host_ranks *host = self->process->host;
    size_t source = (size_t)wanted->source;
    if (!host || !graph->is_whole || graph->present < (size_t)graph->job->size)
        return NULL;
    if (wanted->is_local && source < host->count)
        return host->ranks[source];
    return wanted->is_leader && source < graph->host_count ? graph->hosts[source].ranks[0] : NULL;
}

static near_miss compare(const mpi_envelope *wanted, const party *source, const message *found)
{
    const mpi_envelope *has = &found->envelope;
    bool same_communicator = wanted->communicator == has->communicator;
    bool same_tag = wanted->tag == has->tag;
    bool collective = wanted->is_collective || has->is_collective;
    if (wanted->source < 0)
        return !collective && (same_communicator || same_tag) ? MISS_TAG : MISS_NONE;
    if (source && source == found->sender)
        return !collective && (same_communicator || same_tag || wanted->tag < 0) ? MISS_TAG
                                                                                 : MISS_KIND;
    return !collective && same_communicator && same_tag ? MISS_SOURCE : MISS_NONE;
}

static void add_mpi_receive(const waiter *self, const report_operation *receive, double age)
{
    mpi_envelope wanted;
    if (!tags_decode(self->worker, receive, &wanted)) {
        add_wait(self, receive, NULL, age);
        return;
    }
    party *source = find_source(self, &wanted);
    party *guess = source ? NULL : guess_source(self, &wanted);
    source = source ? source : guess;
    wait_edge *wait = add_wait(self, receive, source, age);
    wait->is_guess = guess;
    for (const message *found = self->messages;
         found < self->messages + self->message_count && wait->miss != MISS_TAG; found++) {
        near_miss miss = compare(&wanted, source, found);
        if (miss > wait->miss) {
            wait->miss = miss;
            wait->missed = found->operation;
            wait->missed_from = found->sender;
        }
    }
}

/* An operation of a rank that is not blocked is no wait, however old it is. */
static void add_mpi_waits(waiter *self)
{
    if (self->process->state != PARTY_BLOCKED)
        return;
    list_messages(self);
    double age = self->process->quiet;
    for (size_t i = 0; i < self->worker->operation_count; i++) {
        const report_operation *operation = &self->worker->operations[i];
        if (is_receive(operation))
            add_mpi_receive(self, operation, age);
        else if (is_wait(operation))
            add_wait(self, operation,
                     operation->peer ? parties_of_peer(self->graph, operation->peer) : NULL, age);
    }
}

/* Other programs */

/* Some operations wait only for the peer's progress, and some for its program to do its part. */
static void add_send(const waiter *self, const report_operation *operation)
{
    party *to = parties_of_peer(self->graph, operation->peer);
    double age = fmin(parties_age_seen(self->worker, operation->age),
                      parties_age_seen(self->worker, operation->peer->moved_age));
    bool blocked = self->process->state == PARTY_BLOCKED, counts = true;
    if (operation->kind == FERRULE_BOARD_OFFER)
        counts = blocked;
    else if (operation->kind == FERRULE_BOARD_STREAM_RECEIVE)
        counts = blocked && to->state == PARTY_AWAY;
    if (age >= self->graph->patience && (counts || to->state == PARTY_STOPPED))
        add_wait(self, operation, to, age);
}

/*
 * The receive counts only beside a message that it does not match, or if the last peer that could
 * have sent to it has been lost since it was posted.
 */
static void add_receive(const waiter *self, const report_operation *receive)
{
    const report_worker *worker = self->worker;
    double age = fmin(parties_age_seen(worker, receive->age), self->process->quiet);
    if (age < self->graph->patience)
        return;
    const report_peer *last = NULL;
    bool is_alone = true;
    for (const report_peer *peer = worker->peers; peer < worker->peers + worker->peer_count;
         peer++) {
        is_alone &= !peer_is_live(peer) || peer->worker == worker;
        if (!peer_is_live(peer) && (!last || peer->ended_age < last->ended_age))
            last = peer;
    }
    for (size_t i = 0; i < worker->operation_count; i++) {
        const report_operation *found = &worker->operations[i];
        const report_peer *from = found->peer;
        if (found->kind != FERRULE_BOARD_UNRECEIVED || !from || from->worker == worker ||
            parties_age_seen(worker, found->age) < self->graph->patience)
            continue;
        if (!peer_is_live(from) && (!is_alone || from->state == FERRULE_BOARD_CLOSED))
            continue;
        party *sender = parties_of_peer(self->graph, from);
        wait_edge *wait = add_wait(self, receive, sender, age);
        wait->miss = MISS_TAG;
        wait->missed = found;
        wait->missed_from = sender;
        return;
    }
    if (is_alone && last && last->state == FERRULE_BOARD_LOST && receive->age > last->ended_age &&
        receive->mask == UINT64_MAX)
        add_wait(self, receive, parties_of_peer(self->graph, last), age);
}

/* A service keeps receives for many tags posted while it is idle, and reads messages as it likes.
 */
static void add_other_waits(const waiter *self)
{
    const report_operation *receive = NULL;
    bool is_service = false;
    for (size_t i = 0; i < self->worker->operation_count; i++) {
        const report_operation *operation = &self->worker->operations[i];
        if (is_receive(operation)) {
            is_service |= receive && receive->tag != operation->tag;
            receive = operation;
        } else if (operation->peer && is_wait(operation)) {
            add_send(self, operation);
        }
    }
    if (receive && !is_service && self->process->state == PARTY_BLOCKED)
        add_receive(self, receive);
}

/* Who is trapped */

/* Whether anything would end without another rank's program doing its part. */
static bool ends_by_itself(const wait_graph *graph, const wait_edge *wait)
{
    const report_peer *link = wait->operation->peer;
    if (!link || !wait->to || wait->to->state != PARTY_BLOCKED ||
        wait->operation->kind == FERRULE_BOARD_OFFER)
        return false;
    /* The rest needs only the peer's progress, unless it is behind a budget that cannot grow. */
    const report_peer *back =
        link->held_age >= 0 ? parties_reverse(graph, wait->worker, link) : NULL;
    return !back || !back->at_limit;
}

static bool is_copying(const report_worker *worker)
{
    for (size_t i = 0; i < worker->operation_count; i++)
        if (worker->operations[i].kind == FERRULE_BOARD_COPY)
            return true;
    return false;
}

/*
 * Only MPI says what a program that polls is waiting for; any other may have timers and sockets.
 * A rank with nothing outstanding naps in Open MPI's MPI_Finalize, and waits there for all.
 */
static bool may_stir(const wait_graph *graph, const party *process)
{
    if (process->state != PARTY_BLOCKED)
        return process->state > PARTY_LEFT;
    if (!process->is_mpi || process->unread ||
        (process->waits ? process->naps : graph->hides_traffic))
        return true;
    for (size_t i = 0; i < process->worker_count; i++)
        if (is_copying(process->workers[i]))
            return true;
    for (const wait_edge *wait = process->waits; wait; wait = wait->next_wait)
        if (ends_by_itself(graph, wait))
            return true;
    return false;
}

/* A rank with a window may be in a call that posts nothing, such as MPI_Win_wait. */
static bool waits_for_any(const wait_graph *graph, const party *process)
{
    bool any = !process->waits || graph->hides_traffic;
    for (size_t i = 0; i < process->worker_count; i++)
        any |= process->workers[i]->omits_receives || process->workers[i]->omits_others ||
               process->workers[i]->exposes_memory;
    for (const wait_edge *wait = process->waits; wait; wait = wait->next_wait)
        any |= !wait->to || wait->is_guess;
    return any;
}

/*
 * Nothing shows whether a rank waits for all of its operations or for any one. So it is set free by
 * any rank that it waits for and that is free, and those who remain are trapped.
 */
static void find_trapped(const wait_graph *graph)
{
    party **freed = report_allocate(graph->all, graph->party_count, sizeof(party *));
    size_t count = 0;
    for (size_t i = 0; i < graph->party_count; i++) {
        party *member = graph->parties[i];
        if (may_stir(graph, member))
            freed[count++] = member;
        else
            member->trapped = member->state == PARTY_BLOCKED;
    }
    bool anyone_free = count || !graph->is_whole;
    for (size_t i = 0; i < graph->present && anyone_free; i++) {
        party *process = graph->parties[i];
        if (process->trapped && waits_for_any(graph, process)) {
            process->trapped = false;
            freed[count++] = process;
        }
    }
    for (size_t i = 0; i < count; i++)
        for (const wait_edge *wait = freed[i]->waiters; wait; wait = wait->next_waiter)
            if (wait->from->trapped) {
                wait->from->trapped = false;
                freed[count++] = wait->from;
            }
}

const party *waits_find_idle(const wait_graph *graph)
{
    for (size_t i = 0; i < graph->present; i++)
        if (graph->parties[i]->state == PARTY_BLOCKED && !graph->parties[i]->waits)
            return graph->parties[i];
    return NULL;
}

void waits_find(wait_graph *graph)
{
    for (size_t i = 0; i < graph->job->worker_count; i++) {
        waiter self = {
            .graph = graph, .process = graph->of_worker[i], .worker = graph->job->workers[i]};
        if (!parties_is_attentive(graph, self.worker))
            continue;
        find_detours(&self);
        if (self.process->is_mpi)
            add_mpi_waits(&self);
        else
            add_other_waits(&self);
    }
    find_trapped(graph);
}
