#include "sentences.h"
#include "inspect/jobs.h"
#include "inspect/tags.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    MOST_WAITS_NAMED = 4
};

static const struct {
    const char *object, *preposition;
} phrases[FERRULE_BOARD_KINDS] = {
    [FERRULE_BOARD_RECEIVE] = {"a message", "from"},
    [FERRULE_BOARD_PROBE] = {"a message", "from"},
    [FERRULE_BOARD_OFFER] = {"a receive", "by"},
    [FERRULE_BOARD_HELD] = {"room to send", "to"},
    [FERRULE_BOARD_QUEUED] = {"room to send", "to"},
    [FERRULE_BOARD_STREAM_RECEIVE] = {"stream data", "from"},
    [FERRULE_BOARD_FLUSH] = {"a flush", "to"},
    [FERRULE_BOARD_ANSWER] = {"an answer", "from"},
};

static const char *has(const wait_graph *graph)
{
    return graph->has_ended ? "had" : "has";
}

const char *sentences_members(const wait_graph *graph, size_t count)
{
    if (graph->job->workers[0]->rank >= 0)
        return count == 1 ? "rank" : "ranks";
    return count == 1 ? "process" : "processes";
}

/* Waits */

/* Whether it names a source, and nothing shows which process that is. */
static bool is_unmapped(const wait_edge *wait, mpi_envelope *envelope)
{
    return !wait->to && tags_decode(wait->worker, wait->operation, envelope) &&
           envelope->source >= 0;
}

const char *sentences_object(const wait_graph *graph, const wait_edge *wait)
{
    const report_operation *operation = wait->operation;
    mpi_envelope envelope;
    if (!operation->has_tag || operation->kind > FERRULE_BOARD_OFFER)
        return phrases[operation->kind].object;
    if (is_unmapped(wait, &envelope))
        return tags_name(graph->all, wait->worker, &envelope);
    const char *tag = tags_describe(graph->all, wait->worker, operation);
    if (operation->kind == FERRULE_BOARD_OFFER)
        return report_format(graph->all, "a receive of %s", tag);
    return tag;
}

const char *sentences_target(const wait_graph *graph, const wait_edge *wait)
{
    mpi_envelope envelope;
    if (wait->to)
        return wait->to->label;
    if (!is_unmapped(wait, &envelope))
        return "any rank";
    if (!envelope.communicator && !envelope.is_world)
        return "another rank";
    return report_format(graph->all, "rank %" PRId64 " of communicator %" PRId64, envelope.source,
                         envelope.communicator);
}

static const char *clause(const wait_graph *graph, const wait_edge *wait, bool with_verb)
{
    const char *verb =
        with_verb ? report_format(graph->all, " %s waited %s", has(graph), SECONDS(wait->age)) : "";
    return report_format(graph->all, "%s%s for %s %s %s", wait->from->label, verb,
                         sentences_object(graph, wait), phrases[wait->operation->kind].preposition,
                         sentences_target(graph, wait));
}

static const char *unreceived(const wait_graph *graph, const wait_edge *wait)
{
    if (!wait->missed)
        return "";
    const char *sender = wait->missed_from ? wait->missed_from->label : "another rank";
    const char *tag = tags_describe(graph->all, wait->worker, wait->missed);
    const char *lies = graph->has_ended ? "lay" : "lies";
    mpi_envelope found, wanted;
    bool decoded = tags_decode(wait->worker, wait->missed, &found) &&
                   tags_decode(wait->worker, wait->operation, &wanted);
    if (decoded && found.is_collective)
        return report_format(graph->all, " %c%s from %s %s unreceived.", toupper(*tag), tag + 1,
                             sender, lies);
    bool names_world = decoded && !found.communicator && wanted.communicator;
    return report_format(graph->all, " A message from %s with %s%s %s unreceived.", sender, tag,
                         names_world ? " on MPI_COMM_WORLD" : "", lies);
}

const char *sentences_budget(const wait_graph *graph, const report_worker *sender,
                             const report_peer *link)
{
    const report_peer *back = parties_reverse(graph, sender, link);
    const char *backlog = "";
    if (back && back->unreceived)
        backlog = report_format(graph->all, ": %s from it lie unreceived there%s",
                                BYTES(back->unreceived),
                                back->at_limit ? ", and there is no memory for more" : "");
    return report_format(graph->all,
                         " The budget of %s holds it back%s. Post the receives sooner, or raise "
                         "FERRULE_UNEXPECTED_BUDGET.",
                         jobs_peer_label(graph->all, link), backlog);
}

const char *sentences_wait(const wait_graph *graph, const wait_edge *wait)
{
    const report_operation *operation = wait->operation;
    bool held = operation->kind == FERRULE_BOARD_HELD && operation->peer;
    return report_format(graph->all, "%s.%s", clause(graph, wait, true),
                         held ? sentences_budget(graph, wait->worker, operation->peer)
                              : unreceived(graph, wait));
}

const char *sentences_waits(const wait_graph *graph, wait_edge *const *waits, size_t count)
{
    size_t named = count <= MOST_WAITS_NAMED ? count : MOST_WAITS_NAMED - 1;
    const char *text = clause(graph, waits[0], true);
    for (size_t i = 1; i < named; i++)
        text = report_format(graph->all, "%s, %s%s", text, i + 1 == count ? "and " : "",
                             clause(graph, waits[i], false));
    if (named == count)
        return text;
    return report_format(graph->all, "%s, and so on through %zu more", text, count - named);
}

/* Parties */

static const char *with_cause(const wait_graph *graph, const party *subject, const char *fate)
{
    const char *cause = subject->record ? subject->record->cause : "";
    return report_format(graph->all, "%s %s%s%s.", subject->label, fate, *cause ? ": " : "", cause);
}

static const char *dead(const wait_graph *graph, const party *subject)
{
    if (!subject->record || subject->record->ended_age < 0)
        return with_cause(graph, subject, "has died");
    return with_cause(graph, subject,
                      report_format(graph->all, "was lost %s %s",
                                    SECONDS(subject->record->ended_age),
                                    graph->has_ended ? "before the end" : "ago"));
}

static const char *unreached(const wait_graph *graph, const party *subject)
{
    if (subject->record->state == FERRULE_BOARD_CONNECTING)
        return report_format(graph->all, "The link to %s is still connecting.", subject->label);
    if (subject->record->state == FERRULE_BOARD_RESUMING)
        return report_format(graph->all, "The link to %s has failed, and another is being sought.",
                             subject->label);
    return with_cause(graph, subject, "may be alive, but the link to it is lost");
}

static const char *away(const wait_graph *graph, const party *subject)
{
    const char *doing = "";
    if (subject->worker->asleep_age >= 0 && subject->unread)
        doing = report_format(graph->all, ", and sleeps although %" PRIu64 " %s for it",
                              subject->unread,
                              subject->unread == 1 ? "message waits" : "messages wait");
    else if (subject->worker->state == PROCESS_RUNNING)
        doing = ", and is computing";
    else if (subject->worker->state == PROCESS_SLEEPING)
        doing = ", and is sleeping or in a system call";
    return report_format(graph->all, "%s %s made no progress for %s%s.", subject->label, has(graph),
                         SECONDS(subject->away), doing);
}

const char *sentences_state(const wait_graph *graph, const party *subject)
{
    const char *label = subject->label, *is = graph->has_ended ? "was" : "is";
    switch (subject->state) {
    case PARTY_DEAD:
        return dead(graph, subject);
    case PARTY_STOPPED:
        return report_format(graph->all, "%s is stopped, and has been away for %s.", label,
                             SECONDS(subject->away));
    case PARTY_LEFT:
        return report_format(graph->all, "%s %s closed its endpoints and left.", label, has(graph));
    case PARTY_UNREACHED:
        return unreached(graph, subject);
    case PARTY_AWAY:
        return away(graph, subject);
    case PARTY_ABSENT:
        return report_format(graph->all,
                             "%s is not in this report; if it is on another host, join that "
                             "host's report to this one.",
                             label);
    case PARTY_WORKING:
        return report_format(graph->all, "%s %s at work.", label, is);
    default:
        if (!subject->is_mpi)
            return report_format(graph->all, "%s %s idle.", label, is);
        /* Open MPI then polls only the window's worker. */
        if (!parties_is_attentive(graph, subject->worker))
            return report_format(graph->all,
                                 "%s %s in a call that takes no messages, such as MPI_Win_wait.",
                                 label, is);
        /* MPICH does not poll in MPI_Finalize. */
        return report_format(graph->all, "%s %s idle with nothing outstanding, as in %s.", label,
                             is,
                             subject->host ? "a call that Ferrule cannot see, such as MPI_Win_lock"
                                           : "MPI_Finalize");
    }
}
