#include "findings.h"
#include "sentences.h"

#include <stdlib.h>

enum {
    MOST_OF_A_KIND = 3
};

draft *findings_add(findings *found, finding_kind kind, report_status status, const char *text)
{
    report *all = found->graph->all;
    draft *added = report_allocate(all, 1, sizeof *added);
    *added =
        (draft){.finding = {.kind = kind, .status = status, .text = text}, .number = found->count};
    found->drafts = report_grow(all, found->drafts, found->count, sizeof(draft *));
    return found->drafts[found->count++] = added;
}

void findings_name(findings *found, draft *about, report_worker *worker)
{
    report_finding *finding = &about->finding;
    if (!worker)
        return;
    finding->workers = report_grow(found->graph->all, finding->workers, finding->worker_count,
                                   sizeof(report_worker *));
    finding->workers[finding->worker_count++] = worker;
}

static int compare_kinds(const draft *a, const draft *b)
{
    int order = ORDER(b->finding.status, a->finding.status);
    return order ? order : ORDER(a->finding.kind, b->finding.kind);
}

static int compare_drafts(const void *left, const void *right)
{
    const draft *a = *(draft *const *)left, *b = *(draft *const *)right;
    int order = compare_kinds(a, b);
    if (!order)
        order = ORDER(b->followers, a->followers);
    return order ? order : ORDER(a->number, b->number);
}

/* A worker may have been named twice: as a cause, and as one that waits. */
static void drop_repeats(report_finding *finding, const report_finding **last_named)
{
    size_t kept = 0;
    for (size_t i = 0; i < finding->worker_count; i++) {
        report_worker *worker = finding->workers[i];
        if (last_named[worker->index] != finding)
            finding->workers[kept++] = worker;
        last_named[worker->index] = finding;
    }
    finding->worker_count = kept;
}

static report_finding with_followers(const wait_graph *graph, const draft *shown)
{
    report_finding finding = shown->finding;
    size_t count = shown->followers;
    const char *verb = graph->has_ended ? "waited" : count == 1 ? "waits" : "wait";
    if (count)
        finding.text = report_format(graph->all, "%s %zu more %s %s, directly or not.",
                                     finding.text, count, sentences_members(graph, count), verb);
    return finding;
}

static report_finding fold(findings *found, draft *const *rest, size_t count)
{
    draft folded = {.finding = {.kind = rest[0]->finding.kind, .status = rest[0]->finding.status}};
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < rest[i]->finding.worker_count; j++)
            findings_name(found, &folded, rest[i]->finding.workers[j]);
    folded.finding.text =
        report_format(found->graph->all, "There are %zu more findings of this kind.", count);
    return folded.finding;
}

void findings_publish(findings *found)
{
    const wait_graph *graph = found->graph;
    report_job *job = graph->job;
    if (!found->count)
        return;
    qsort(found->drafts, found->count, sizeof(draft *), compare_drafts);
    job->findings = report_allocate(graph->all, found->count, sizeof *job->findings);
    for (size_t start = 0, end = 0; start < found->count; start = end) {
        while (end < found->count && !compare_kinds(found->drafts[start], found->drafts[end]))
            end++;
        size_t shown = end - start <= MOST_OF_A_KIND ? end : start + MOST_OF_A_KIND - 1;
        for (size_t i = start; i < shown; i++)
            job->findings[job->finding_count++] = with_followers(graph, found->drafts[i]);
        if (shown < end)
            job->findings[job->finding_count++] = fold(found, found->drafts + shown, end - shown);
    }
    const report_finding **last_named =
        report_allocate(graph->all, job->worker_count, sizeof(report_finding *));
    for (size_t i = 0; i < job->finding_count; i++)
        drop_repeats(&job->findings[i], last_named);
    job->status = job->findings[0].status;
}
