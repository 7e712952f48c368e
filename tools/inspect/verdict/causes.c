#include "causes.h"
#include "inspect/tags.h"
#include "sentences.h"

/* Choosing among waits */

static bool is_held(const wait_edge *wait)
{
    return wait->operation->kind == FERRULE_BOARD_HELD;
}

static int interest(const wait_edge *wait)
{
    const party *to = wait->to;
    return 64 * wait->from->trapped + 32 * (wait->from->state == PARTY_BLOCKED) + 16 * !!to +
           4 * (int)wait->miss + 2 * is_held(wait) + (to && to->waits);
}

/* A process is most likely waiting for what it posted last, and lists start with that. */
wait_edge *causes_best_wait(const party *process)
{
    wait_edge *best = process->waits;
    for (wait_edge *wait = best; wait; wait = wait->next_wait)
        if (interest(wait) > interest(best) ||
            (interest(wait) == interest(best) && wait->operation->age < best->operation->age))
            best = wait;
    return best;
}

/* Of equals, the lowest rank. */
static wait_edge *best_waiter(const party *cause)
{
    wait_edge *best = cause->waiters;
    for (wait_edge *wait = best; wait; wait = wait->next_waiter)
        if (interest(wait) > interest(best) ||
            (interest(wait) == interest(best) && wait->from->index < best->from->index))
            best = wait;
    return best;
}

void causes_attach(inquiry *self, draft *finding, const party *member)
{
    trace *known = trace_of(self, member);
    findings_name(&self->found, finding, member->worker);
    if (!known->finding) {
        known->finding = finding;
        known->is_named = true;
    }
}

/* Causes */

static report_status status_of(const party *cause, const wait_edge *wait)
{
    if (!wait)
        return STATUS_WAITING;
    bool certain = wait->to && wait->from->state == PARTY_BLOCKED;
    switch (cause->state) {
    case PARTY_STOPPED:
        return certain || wait->from->trapped ? STATUS_STUCK : STATUS_WAITING;
    case PARTY_DEAD:
        return (certain && wait->from->is_mpi) || wait->from->trapped ? STATUS_STUCK
                                                                      : STATUS_WAITING;
    case PARTY_LEFT:
        return wait->from->trapped ? STATUS_STUCK : STATUS_WAITING;
    default: /* One that is idle may be in a call that Ferrule has no part in. */
        return wait->from->trapped && wait->miss > MISS_KIND ? STATUS_STUCK : STATUS_WAITING;
    }
}

/* MPICH sleeps in MPI_Finalize, and nothing tells that from any other sleep. */
static bool may_be_finalizing(const party *cause)
{
    return cause->state == PARTY_AWAY && cause->host && cause->worker->state != PROCESS_RUNNING;
}

static finding_kind kind_of(const party *cause, const wait_edge *wait)
{
    if (cause->state == PARTY_STOPPED)
        return FINDING_STOPPED;
    if (cause->state == PARTY_DEAD ||
        (cause->state == PARTY_UNREACHED && !peer_is_live(cause->record)))
        return FINDING_DEAD_PEER;
    if (wait && is_held(wait))
        return FINDING_HELD;
    if (cause->state == PARTY_AWAY)
        return wait && wait->miss == MISS_TAG && may_be_finalizing(cause) ? FINDING_TAG_MISMATCH
                                                                          : FINDING_NO_PROGRESS;
    if (wait && wait->miss && (cause->state == PARTY_LEFT || cause->state == PARTY_BLOCKED))
        return FINDING_TAG_MISMATCH;
    return cause->state == PARTY_LEFT ? FINDING_DEAD_PEER : FINDING_LONG_WAIT;
}

draft *causes_add(inquiry *self, const party *cause, wait_edge *wait)
{
    const wait_graph *graph = &self->graph;
    const char *text = sentences_state(graph, cause);
    if (wait)
        text = report_format(graph->all, "%s %s%s", sentences_wait(graph, wait), text,
                             may_be_finalizing(cause) ? " It may be in MPI_Finalize." : "");
    draft *finding = findings_add(&self->found, kind_of(cause, wait), status_of(cause, wait), text);
    causes_attach(self, finding, cause);
    if (wait) {
        causes_attach(self, finding, wait->from);
        trace_of(self, cause)->told_of_budget = is_held(wait);
    }
    return finding;
}

static bool has_unexplained_waiter(const inquiry *self, const party *cause)
{
    for (const wait_edge *wait = cause->waiters; wait; wait = wait->next_waiter)
        if (!trace_of(self, wait->from)->chosen)
            return true;
    return false;
}

/* Breadth first, so that each process is put down to the nearest cause in this state. */
static void trace_back(inquiry *self, party_state state)
{
    size_t count = 0;
    for (size_t i = 0; i < self->graph.party_count; i++) {
        party *cause = self->graph.parties[i];
        bool always = state <= PARTY_STOPPED && cause->waiters;
        if (cause->state != state || trace_of(self, cause)->chosen ||
            !(always || has_unexplained_waiter(self, cause)))
            continue;
        causes_add(self, cause, best_waiter(cause));
        self->queue[count++] = cause;
    }
    for (size_t i = 0; i < count; i++)
        for (wait_edge *wait = self->queue[i]->waiters; wait; wait = wait->next_waiter) {
            trace *waiter = trace_of(self, wait->from);
            if (waiter->chosen || wait->from->state == state)
                continue;
            waiter->chosen = wait;
            if (!waiter->finding)
                waiter->finding = trace_of(self, self->queue[i])->finding;
            self->queue[count++] = wait->from;
        }
}

/* Cycles */

static const char *why_not_stuck(const inquiry *self, wait_edge *const *waits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (waits[i]->from->naps || !waits[i]->from->is_mpi)
            return report_format(
                self->graph.all, " But %s may be watching something else as well%s.",
                waits[i]->from->label,
                waits[i]->from->is_mpi ? ", or have another thread that will send" : "");
    return " But something else may yet end one of these waits.";
}

/* Returns the finding for those who wait for its members. */
static draft *add_cycle(inquiry *self, wait_edge **cycle, size_t count)
{
    const wait_graph *graph = &self->graph;
    size_t first = 0;
    const wait_edge *mismatch = NULL;
    for (size_t i = 0; i < count; i++)
        first = cycle[i]->from->index < cycle[first]->from->index ? i : first;
    wait_edge **waits = report_allocate(graph->all, count, sizeof(wait_edge *));
    bool trapped = true;
    for (size_t i = 0; i < count; i++) {
        waits[i] = cycle[(first + i) % count];
        trapped &= waits[i]->from->trapped;
        if (waits[i]->miss > (mismatch ? mismatch->miss : MISS_NONE))
            mismatch = waits[i];
    }
    report_status status = trapped ? STATUS_STUCK : STATUS_WAITING;
    if (mismatch) {
        draft *cause = findings_add(&self->found, FINDING_TAG_MISMATCH, status,
                                    sentences_wait(graph, mismatch));
        findings_name(&self->found, cause, mismatch->from->worker);
        findings_name(&self->found, cause, mismatch->to->worker);
    }
    const char *lead = count == 1 ? ""
                                  : report_format(graph->all, "%zu %s %s for each other: ", count,
                                                  sentences_members(graph, count),
                                                  graph->has_ended ? "waited" : "wait");
    draft *finding = findings_add(&self->found, FINDING_CYCLE, status,
                                  report_format(graph->all, "%s%s.%s", lead,
                                                sentences_waits(graph, waits, count),
                                                trapped ? "" : why_not_stuck(self, waits, count)));
    for (size_t i = 0; i < count; i++)
        causes_attach(self, finding, waits[i]->from);
    return finding;
}

/* Follows the chosen waits from one process, and stops at a wait that any rank could end. */
static void walk_from(inquiry *self, party *start)
{
    size_t count = 0, walk = ++self->walks;
    party *at = start;
    for (; at && at->waits && !trace_of(self, at)->finding && !trace_of(self, at)->walk;
         at = self->path[count++]->to) {
        trace_of(self, at)->walk = walk;
        self->path[count] = trace_of(self, at)->chosen = causes_best_wait(at);
    }
    if (!at || !count || trace_of(self, at)->finding)
        return;
    if (!at->waits) {
        causes_add(self, at, best_waiter(at));
    } else if (trace_of(self, at)->walk == walk) {
        size_t first = 0;
        while (self->path[first]->from != at)
            first++;
        add_cycle(self, self->path + first, count - first);
    }
}

/* Waits that name nobody */

/* The first that is dead or stopped, or else the one that has been away longest, or has left. */
static party *find_suspect(const wait_graph *graph)
{
    party *suspect = NULL;
    for (size_t i = 0; i < graph->party_count; i++) {
        party *member = graph->parties[i];
        bool counts = member->state == PARTY_AWAY ? graph->is_whole : member->state <= PARTY_LEFT;
        if (counts && (!suspect || member->state < suspect->state ||
                       (member->state == suspect->state && member->away > suspect->away)))
            suspect = member;
    }
    return suspect;
}

static draft *find_stuck(const inquiry *self)
{
    for (size_t i = 0; i < self->found.count; i++)
        if (self->found.drafts[i]->finding.status == STATUS_STUCK)
            return self->found.drafts[i];
    return NULL;
}

static bool are_all_blocked(const wait_graph *graph)
{
    for (size_t i = 0; i < graph->present; i++)
        if (graph->parties[i]->state != PARTY_BLOCKED)
            return false;
    return true;
}

/* For a job in which every rank is trapped, and no cause stands out. */
static draft *add_standstill(inquiry *self, wait_edge *wait)
{
    const wait_graph *graph = &self->graph;
    const party *idle = waits_find_idle(graph);
    if (idle && !trace_of(self, idle)->finding)
        return causes_add(self, idle, wait);
    if (idle)
        return trace_of(self, idle)->finding;
    const char *text =
        report_format(graph->all, "%s Every rank %s, so none can send it.",
                      sentences_wait(graph, wait), graph->has_ended ? "was waiting" : "is waiting");
    draft *finding = findings_add(&self->found, FINDING_CYCLE, STATUS_STUCK, text);
    causes_attach(self, finding, wait->from);
    return finding;
}

static draft *add_lone_wait(inquiry *self, const wait_edge *wait)
{
    const wait_graph *graph = &self->graph;
    bool stuck = wait->from->trapped;
    const char *advice = stuck || graph->is_whole
                             ? ""
                             : " Some ranks are not in this report; join the other hosts' to it.";
    draft *finding =
        findings_add(&self->found, stuck ? FINDING_TAG_MISMATCH : FINDING_LONG_WAIT,
                     stuck ? STATUS_STUCK : STATUS_WAITING,
                     report_format(graph->all, "%s%s", sentences_wait(graph, wait), advice));
    causes_attach(self, finding, wait->from);
    return finding;
}

/* A rank that listens for anybody while the others work is a server with nothing to do. */
static bool is_listening(const wait_graph *graph, const wait_edge *wait)
{
    mpi_envelope envelope;
    return graph->is_whole && !wait->miss && !wait->from->waiters &&
           tags_decode(wait->worker, wait->operation, &envelope) && envelope.source < 0;
}

static near_miss unexplained_miss(const trace *known)
{
    bool counts = known->chosen && !known->finding && known->chosen->from->trapped;
    return counts ? known->chosen->miss : MISS_NONE;
}

static void add_nearest_misses(inquiry *self)
{
    near_miss nearest = MISS_KIND;
    for (size_t i = 0; i < self->graph.present; i++)
        if (unexplained_miss(&self->traces[i]) > nearest)
            nearest = unexplained_miss(&self->traces[i]);
    for (size_t i = 0; i < self->graph.present; i++)
        if (unexplained_miss(&self->traces[i]) == nearest)
            add_lone_wait(self, self->traces[i].chosen);
}

static void explain_open_waits(inquiry *self)
{
    const wait_graph *graph = &self->graph;
    const party *suspect = find_suspect(graph);
    if (!suspect || suspect->state > PARTY_STOPPED)
        add_nearest_misses(self);
    draft *shared = suspect ? trace_of(self, suspect)->finding : find_stuck(self);
    bool none_works = are_all_blocked(graph);
    for (size_t i = 0; i < graph->present; i++) {
        trace *known = &self->traces[i];
        wait_edge *wait = known->chosen;
        if (!wait || wait->to || known->finding)
            continue;
        if (!shared && suspect && (suspect->state != PARTY_LEFT || wait->from->trapped))
            shared = causes_add(self, suspect, wait);
        else if (!shared && wait->from->trapped)
            shared = add_standstill(self, wait);
        else if (!shared && (none_works || !is_listening(graph, wait)))
            shared = add_lone_wait(self, wait);
        known->finding = shared;
    }
}

/* Everybody else */

/* Gives each process the finding that its chosen waits lead to, if there is one yet. */
static void spread_findings(inquiry *self)
{
    size_t first_walk = self->walks;
    for (size_t i = 0; i < self->graph.present; i++) {
        size_t count = 0;
        trace *at = &self->traces[i];
        for (; !at->finding && at->chosen && at->chosen->to && at->walk <= first_walk;
             at = trace_of(self, at->chosen->to)) {
            at->walk = ++self->walks;
            self->queue[count++] = at->chosen->from;
        }
        while (count)
            trace_of(self, self->queue[--count])->finding = at->finding;
    }
}

static void count_followers(inquiry *self)
{
    for (size_t i = 0; i < self->graph.present; i++) {
        const trace *known = &self->traces[i];
        if (known->finding && !known->is_named) {
            known->finding->followers++;
            findings_name(&self->found, known->finding, self->graph.parties[i]->worker);
        }
    }
}

void causes_find(inquiry *self)
{
    const wait_graph *graph = &self->graph;
    self->traces = report_allocate(graph->all, graph->party_count, sizeof *self->traces);
    self->queue = report_allocate(graph->all, graph->party_count, sizeof(party *));
    self->path = report_allocate(graph->all, graph->party_count, sizeof(wait_edge *));

    for (party_state state = PARTY_DEAD; state < PARTY_BLOCKED; state++)
        trace_back(self, state);
    for (size_t i = 0; i < graph->present; i++)
        walk_from(self, graph->parties[i]);
    spread_findings(self);
    explain_open_waits(self);
    spread_findings(self);
    count_followers(self);
}
