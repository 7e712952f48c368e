/*
 * waits.h gives the graph, causes.h explains it, sentences.h has the words, and findings.h the
 * order of the results. This adds the findings that no wait leads to, and gives all to the report.
 */
#include "verdict.h"
#include "causes.h"
#include "sentences.h"

#include <math.h>
#include <string.h>

/* A worker that polls must have surveyed its queues within half of the patience. */
#define LEAST_PATIENCE (4e-9 * FERRULE_BOARD_PERIOD)

/* Findings that no wait leads to */

static bool add_suspension(inquiry *self)
{
    const wait_graph *graph = &self->graph;
    double away = INFINITY;
    for (size_t i = 0; i < graph->present; i++) {
        if (graph->parties[i]->state != PARTY_STOPPED)
            return false;
        away = fmin(away, graph->parties[i]->away);
    }
    if (graph->present < 2)
        return false;
    draft *finding = findings_add(
        &self->found, FINDING_STOPPED, STATUS_WAITING,
        report_format(graph->all, "All %zu %s are stopped, and have been away for %s.",
                      graph->present, sentences_members(graph, graph->present), SECONDS(away)));
    for (size_t i = 0; i < graph->present; i++)
        causes_attach(self, finding, graph->parties[i]);
    return true;
}

/* What will hold the job up sooner or later, though nobody is seen to wait for it. */
static void add_omens(inquiry *self)
{
    const wait_graph *graph = &self->graph;
    if (graph->has_ended || add_suspension(self))
        return;
    for (size_t i = 0; i < graph->party_count; i++) {
        const party *member = graph->parties[i];
        bool lost = member->state == PARTY_DEAD && graph->parties[0]->is_mpi && member->record &&
                    member->record->ended_age >= graph->patience;
        bool oversleeps =
            member->state == PARTY_AWAY && member->worker->asleep_age >= 0 && member->unread;
        if (!self->traces[i].finding && (lost || oversleeps || member->state == PARTY_STOPPED))
            causes_add(self, member, NULL);
    }
}

/* A sender may be held for long by a receiver that waits for somebody else, or that is slow. */
static void add_held_links(inquiry *self, report_worker *worker)
{
    wait_graph *graph = &self->graph;
    const party *sender = graph->of_worker[worker->index];
    for (const report_peer *peer = worker->peers; peer < worker->peers + worker->peer_count;
         peer++) {
        if (!peer_is_live(peer) || peer->held_age < 0 ||
            parties_age_seen(worker, peer->held_age) < graph->patience)
            continue;
        const party *receiver = parties_of_peer(graph, peer);
        if (trace_of(self, receiver)->told_of_budget)
            continue;
        trace_of(self, receiver)->told_of_budget = true;
        const draft *cause = trace_of(self, sender)->finding;
        report_status status = !sender->waits             ? STATUS_SLOW
                               : cause && sender->trapped ? cause->finding.status
                                                          : STATUS_WAITING;
        const char *text =
            report_format(graph->all, "%s has had sends waiting for %s.%s", sender->label,
                          SECONDS(peer->held_age), sentences_budget(graph, worker, peer));
        draft *finding = findings_add(&self->found, FINDING_HELD, status, text);
        findings_name(&self->found, finding, receiver->worker);
        findings_name(&self->found, finding, worker);
    }
}

/* The graph that the report shows */

static void publish_wait(inquiry *self, const wait_edge *wait)
{
    const wait_graph *graph = &self->graph;
    report_job *job = graph->job;
    const trace *known = trace_of(self, wait->from);
    bool at_fault = wait->to && wait->to->state <= PARTY_STOPPED;
    job->waits = report_grow(graph->all, job->waits, job->wait_count, sizeof *job->waits);
    job->waits[job->wait_count++] =
        (report_wait){.from = wait->from->worker,
                      .to = wait->to ? wait->to->worker : NULL,
                      .to_label = sentences_target(graph, wait),
                      .what = sentences_object(graph, wait),
                      .age = wait->age,
                      .stuck = known->finding && known->finding->finding.status == STATUS_STUCK &&
                               (wait->from->trapped || at_fault)};
}

static void publish_waits(inquiry *self, const party *process)
{
    const wait_edge *best = causes_best_wait(process);
    if (!best)
        return;
    bool told_of_any = false;
    for (const wait_edge *wait = best, *next = process->waits; wait;
         wait = next, next = next ? next->next_wait : NULL) {
        if (wait->to ? trace_of(self, wait->to)->last_waiter == process : told_of_any)
            continue;
        if (wait->to)
            trace_of(self, wait->to)->last_waiter = process;
        told_of_any |= !wait->to;
        publish_wait(self, wait);
    }
}

static void note_hidden_traffic(const wait_graph *graph)
{
    if (graph->hides_traffic && !graph->has_ended && waits_find_idle(graph))
        report_add_note(graph->all,
                        report_format(graph->all,
                                      "In job %s, MPICH itself carries the messages between ranks "
                                      "of one host, so their waits cannot be seen. "
                                      "MPIR_CVAR_NOLOCAL=1 gives those to Ferrule.",
                                      graph->job->name));
}

static void judge_job(report *all, report_job *job, double patience)
{
    inquiry self = {.graph = {.all = all, .job = job, .patience = patience}};
    wait_graph *graph = self.found.graph = &self.graph;
    parties_find(graph);
    waits_find(graph);
    causes_find(&self);
    add_omens(&self);
    for (size_t i = 0; i < job->worker_count; i++)
        if (parties_is_attentive(graph, job->workers[i]))
            add_held_links(&self, job->workers[i]);
    slow_paths_find(&self.found);

    findings_publish(&self.found);
    for (size_t i = 0; i < graph->present; i++)
        publish_waits(&self, graph->parties[i]);
    note_hidden_traffic(graph);
    parties_release(graph);
}

/*
 * Two waits that were seen at different moments have overlapped only if they are longer than the
 * time between those. Returns that time, unless it is too short to matter: a survey's age may take
 * up half of the patience, which leaves the other half.
 */
static double spread_of(report *all, const report_job *job, double patience)
{
    double first = INFINITY, last = 0;
    bool one_clock = true;
    for (size_t i = 0; i < job->worker_count; i++) {
        first = fmin(first, job->workers[i]->read_at);
        last = fmax(last, job->workers[i]->read_at);
        one_clock &= !strcmp(job->workers[i]->host, job->workers[0]->host);
    }
    if (last - first < fmin(patience / 2, 1))
        return 0;
    report_add_note(all,
                    report_format(all,
                                  "The processes of job %s were read %s apart%s. A wait must be "
                                  "that much longer to count.",
                                  job->name, SECONDS(last - first),
                                  one_clock ? "" : ", or their hosts' clocks differ"));
    return last - first;
}

void verdict_reach(report *all, double patience)
{
    patience = fmax(patience, LEAST_PATIENCE);
    for (size_t i = 0; i < all->job_count; i++)
        judge_job(all, &all->jobs[i], patience + spread_of(all, &all->jobs[i], patience));
}
