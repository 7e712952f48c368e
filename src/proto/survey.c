#include "channel/record.h"
#include "proto/rendezvous.h"
#include "proto/state.h"

enum {
    MOST_VISITED = 4096, /* of one list */
    MOST_RECEIVES = 384,
    MOST_UNRECEIVED = 256,
    MOST_OF_A_KIND = 2, /* on one channel */
    FREE_VISITS = 64,   /* these cost little beside going to sleep */
    MOST_IN_A_ROW = 4,  /* more than a program arms its descriptor for one sleep */
};

/* Far more than a visit takes, so that surveys have a hundredth of the time at most. */
#define PAUSE_PER_VISIT (10 * FR_MICROSECOND)

/* One survey, as it is being made. */
typedef struct {
    ferrule_board_survey_t *shown;
    uint64_t now;
    uint32_t count;
    unsigned visits;
} walk;

static bool add(walk *survey, ferrule_board_operation_t operation)
{
    if (survey->count == FERRULE_BOARD_OPERATIONS)
        return false;
    survey->shown->operations[survey->count++] = operation;
    return true;
}

static uint64_t date_of(walk *survey, fr_request *request)
{
    survey->visits++;
    if (!(request->flags & FR_REQUEST_SEEN))
        request->seen_at = survey->now;
    request->flags |= FR_REQUEST_SEEN;
    return request->seen_at;
}

/* Tags */

static void add_receives(walk *survey, const fr_list *posted)
{
    unsigned count = 0;
    for (fr_list *at = posted->next; at != posted && count < MOST_VISITED; at = at->next) {
        fr_request *request = fr_request_at(at);
        uint64_t since = date_of(survey, request);
        if (count++ < MOST_RECEIVES)
            add(survey, (ferrule_board_operation_t){since, request->tag, request->mask,
                                                    request->data.length, FERRULE_BOARD_NO_PEER,
                                                    FERRULE_BOARD_RECEIVE, true, 0});
    }
    survey->shown->receives = count;
    survey->shown->omits_receives = count > MOST_RECEIVES;
}

static void add_unreceived(walk *survey, const fr_unexpected *unexpected)
{
    const fr_list *list = &unexpected->list;
    unsigned count = 0;
    for (fr_list *at = list->next; at != list && count < MOST_UNRECEIVED; at = at->next, count++) {
        fr_message *message = fr_message_at(at);
        message->seen_at = message->seen_at ? message->seen_at : survey->now;
        add(survey, (ferrule_board_operation_t){message->seen_at, message->tag, UINT64_MAX,
                                                message->length, fr_record_index(message->channel),
                                                FERRULE_BOARD_UNRECEIVED, true, 0});
    }
    survey->visits += count;
    survey->shown->unreceived = unexpected->count;
}

/* A run of probes ends with one that finds something, or with a period that has none. */
static void add_probe(walk *survey, fr_matcher *tags, bool periodic)
{
    bool has_failed = tags->failed_probes != tags->probe.past;
    if (has_failed && !tags->probe.since)
        tags->probe.since = survey->now;
    else if (!has_failed && periodic)
        tags->probe.since = 0;
    if (periodic)
        tags->probe.past = tags->failed_probes;
    if (tags->probe.since)
        add(survey,
            (ferrule_board_operation_t){tags->probe.since, tags->probe.tag, tags->probe.mask, 0,
                                        FERRULE_BOARD_NO_PEER, FERRULE_BOARD_PROBE, true, 0});
}

/* Channels */

/* What one channel has come to. */
typedef struct {
    uint32_t index;
    unsigned counts[FERRULE_BOARD_KINDS];
    uint64_t oldest;
} tally;

static void add_to_tally(walk *survey, tally *channel, ferrule_board_operation_t operation)
{
    operation.peer = channel->index;
    channel->oldest = channel->oldest ? fr_min(channel->oldest, operation.since) : operation.since;
    if (channel->counts[operation.kind]++ < MOST_OF_A_KIND && !add(survey, operation))
        survey->shown->omits_others = true;
}

/* `usual` is the kind of most that is on the request's list. */
static ferrule_board_kind_t kind_of(const fr_request *request, ferrule_board_kind_t usual)
{
    if (request->flags & (FR_REQUEST_FLUSH | FR_REQUEST_CLOSING))
        return FERRULE_BOARD_FLUSH;
    if (request->flags & FR_REQUEST_HOLDS_QUEUE)
        return FERRULE_BOARD_COPY;
    if (usual == FERRULE_BOARD_HELD && !fr_cursor_left(&request->data))
        return FERRULE_BOARD_QUEUED;
    if (usual != FERRULE_BOARD_ANSWER)
        return usual;
    if (!request->awaits)
        return FERRULE_BOARD_COPY;
    if (request->flags & FR_REQUEST_LACKED_CREDIT)
        return FERRULE_BOARD_HELD;
    bool offered = request->awaits == FR_FRAME_CTS || (request->flags & FR_REQUEST_TAGGED);
    return offered ? FERRULE_BOARD_OFFER : FERRULE_BOARD_ANSWER;
}

static void add_list(walk *survey, tally *channel, const fr_list *list, ferrule_board_kind_t usual)
{
    unsigned count = 0;
    for (fr_list *at = list->next; at != list && count < MOST_VISITED; at = at->next, count++) {
        fr_request *request = fr_request_at(at);
        bool tagged = request->flags & FR_REQUEST_TAGGED;
        add_to_tally(survey, channel,
                     (ferrule_board_operation_t){.since = date_of(survey, request),
                                                 .tag = tagged ? request->tag : 0,
                                                 .mask = tagged ? UINT64_MAX : 0,
                                                 .length = request->data.length,
                                                 .kind = (uint8_t)kind_of(request, usual),
                                                 .has_tag = tagged});
    }
}

static void add_channel(walk *survey, fr_channel *channel)
{
    ferrule_board_peer_t *record = fr_record_update(channel, survey->now);
    const fr_ep *ep = fr_pairing_of(channel)->ep;
    tally found = {.index = fr_record_index(channel)};
    survey->visits++;
    add_list(survey, &found, &channel->queue, FERRULE_BOARD_QUEUED);
    add_list(survey, &found, &channel->behind_barrier, FERRULE_BOARD_QUEUED);
    add_list(survey, &found, &channel->credit.queue,
             channel->credit.left[FR_BUDGET_STREAM] > 0 ? FERRULE_BOARD_QUEUED
                                                        : FERRULE_BOARD_HELD);
    add_list(survey, &found, &channel->awaiting, FERRULE_BOARD_ANSWER);
    add_list(survey, &found, &channel->flush.waiting, FERRULE_BOARD_FLUSH);
    add_list(survey, &found, &channel->working, FERRULE_BOARD_COPY);
    add_list(survey, &found, &channel->accessing, FERRULE_BOARD_COPY);
    add_list(survey, &found, &channel->lent, FERRULE_BOARD_COPY);
    if (ep && (ep->channel == channel || !ep->channel))
        add_list(survey, &found, &ep->stream_receives, FERRULE_BOARD_STREAM_RECEIVE);
    if (!record)
        return;
    if (channel->in.left) /* a receive whose message is part read is on no list */
        add_to_tally(survey, &found,
                     (ferrule_board_operation_t){.since = record->moved_at,
                                                 .length = channel->in.left,
                                                 .kind = FERRULE_BOARD_ANSWER});

    const fr_backlog *backlog = &fr_channel_state_of(channel)->backlog;
    unsigned all = 0;
    for (int kind = 0; kind < FERRULE_BOARD_KINDS; kind++)
        all += found.counts[kind];
    unsigned held = found.counts[FERRULE_BOARD_HELD];
    unsigned queued = found.counts[FERRULE_BOARD_QUEUED] + held;
    record->queued = queued;
    record->outstanding = all - queued;
    record->oldest_at = found.oldest;
    record->held_since = !held ? 0 : record->held_since ? record->held_since : survey->now;
    record->unreceived = backlog->bytes;
    record->at_limit = backlog->at_limit && fr_list_linked(&backlog->node);
}

/* The whole */

/* Returns how much work it was. */
static unsigned make_survey(fr_worker_state *state, uint64_t now, bool periodic)
{
    ferrule_board_t *board = state->worker.channels.transports.board.shown;
    uint64_t number = ++state->survey.made;
    walk survey = {&board->surveys[number % 2], now, 0, 0};
    survey.shown->omits_others = false;
    add_probe(&survey, &state->tags, periodic);
    add_receives(&survey, &state->tags.posted.list);
    add_unreceived(&survey, &state->tags.unexpected);
    fr_list_each (at, &state->worker.channels.open)
        add_channel(&survey, fr_container_of(at, fr_channel, node));
    survey.shown->count = survey.count;
    survey.shown->at = now;

    /* An exchange, so that the next survey's stores cannot come before it either. */
    __atomic_exchange_n(&board->surveys_made, number, __ATOMIC_ACQ_REL);
    return survey.visits;
}

/* Waking the worker is enough, since it tries again before it next sleeps. */
static void wake_worker(fr_timer *timer)
{
    (void)timer;
}

void fr_survey_worker(fr_worker *worker, uint64_t now, bool before_sleep)
{
    fr_worker_state *state = fr_worker_state_of(worker);
    fr_survey *survey = &state->survey;
    bool rested = now >= survey->rested_at;
    if (rested)
        survey->in_a_row = 0;
    if (survey->in_a_row++ < MOST_IN_A_ROW) {
        unsigned visits = make_survey(state, now, !before_sleep);
        if (rested && visits > FREE_VISITS)
            survey->rested_at = now + visits * PAUSE_PER_VISIT;
    } else if (before_sleep) {
        survey->timer.expired = wake_worker;
        fr_timer_ensure(&worker->channels.transports.poller, &survey->timer,
                        survey->rested_at - now + FERRULE_BOARD_PERIOD);
    }
}
