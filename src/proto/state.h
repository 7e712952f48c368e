/*
 * Where the protocols keep their state. Each defines a structure in its own header and has a place
 * for it here, behind the worker or the channel in the same allocation. So reaching it costs no
 * load, and the layers below know only the total size.
 */
#ifndef FR_PROTO_STATE_H
#define FR_PROTO_STATE_H

#include "proto/am.h"
#include "proto/backlog.h"
#include "proto/batch.h"
#include "proto/match.h"
#include "proto/peer_loss.h"
#include "proto/pipeline.h"
#include "proto/rma_card.h"
#include "proto/survey.h"

typedef struct {
    fr_worker worker;
    fr_matcher tags;
    fr_message_store messages;
    fr_am_table am;
    fr_list ready_streams; /* endpoints with stream data, for ucp_stream_worker_poll() */
    fr_backlog_set backlogs;
    uint64_t last_rts; /* the id of the latest long send: see pipeline.c */
    fr_peer_loss loss;
    fr_survey survey;
} fr_worker_state;

typedef struct {
    fr_paired_channel paired;
    fr_backlog backlog;
    fr_pipeline pipeline;
    fr_batch batch;
    struct fr_ipc *ipc;
    fr_card_accesses card;
    char unreported_peer[FR_PEER_NAME_SIZE]; /* see fr_peer_loss_report_late() */
} fr_channel_state;

FR_INLINE fr_worker_state *fr_worker_state_of(const fr_worker *worker)
{
    return (fr_worker_state *)worker;
}

FR_INLINE fr_channel_state *fr_channel_state_of(const fr_channel *channel)
{
    return (fr_channel_state *)channel;
}

/* The state of a channel's worker. */
FR_INLINE fr_worker_state *fr_shared_state_of(const fr_channel *channel)
{
    return fr_worker_state_of(fr_worker_of_channel(channel));
}

FR_INLINE fr_matcher *fr_tags_of(const fr_worker *worker)
{
    return &fr_worker_state_of(worker)->tags;
}

#endif
