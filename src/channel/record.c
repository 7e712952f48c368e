#include "channel/record.h"

/* So many ended records stay as they are, before one is given to another peer. */
#define ENDED_KEPT 128

static fr_board *board_of(const fr_channel *channel)
{
    return &channel->set->transports.board;
}

/* Finding a record */

static void forget(fr_board *board, ferrule_board_peer_t *record)
{
    unsigned transport = record->transport % FERRULE_BOARD_TRANSPORTS;
    ferrule_board_traffic_t *total = &board->shown->forgotten[transport];
    board->shown->forgotten_resumes[transport] += record->resumes;
    board->shown->forgotten_errors[transport] += record->errors;
    for (int way = 0; way < FERRULE_BOARD_WAYS; way++) {
        total->ways[way].count += record->traffic.ways[way].count;
        total->ways[way].bytes += record->traffic.ways[way].bytes;
    }
    *record = (ferrule_board_peer_t){0};
}

/* An ended one of the same peer, so that its counts go on; or the oldest, if there are too many. */
static uint32_t reuse(const fr_channel *channel, uint64_t peer_id)
{
    fr_board *board = board_of(channel);
    uint32_t oldest = FERRULE_BOARD_NO_PEER;
    uint64_t oldest_end = UINT64_MAX;
    for (uint32_t i = 0; i < board->peer_count; i++) {
        const ferrule_board_peer_t *record = fr_board_peer(board, i);
        if (record->state < FERRULE_BOARD_CLOSED)
            continue;
        if (peer_id && record->id == peer_id &&
            record->transport == fr_link_transport_index(channel->link))
            return i;
        if (record->ended_at < oldest_end) {
            oldest = i;
            oldest_end = record->ended_at;
        }
    }
    if (oldest == FERRULE_BOARD_NO_PEER || channel->set->ended_records <= ENDED_KEPT)
        return FERRULE_BOARD_NO_PEER;
    forget(board, fr_board_peer(board, oldest));
    return oldest;
}

static void take_record(fr_channel *channel, uint64_t peer_id)
{
    fr_channel_set *set = channel->set;
    uint32_t index = set->ended_records ? reuse(channel, peer_id) : FERRULE_BOARD_NO_PEER;
    if (index != FERRULE_BOARD_NO_PEER)
        set->ended_records--;
    else if ((index = fr_board_add_peer(board_of(channel))) == FERRULE_BOARD_NO_PEER)
        return;
    ferrule_board_peer_t *record = channel->record.shown = fr_board_peer(board_of(channel), index);
    channel->record.index = index;
    channel->record.earlier_resumes = record->resumes;
    channel->traffic = &record->traffic;
    record->ended_at = 0;
}

uint32_t fr_record_index(const fr_channel *channel)
{
    return channel->record.shown && channel->record.shown->id == channel->peer_id
               ? channel->record.index
               : FERRULE_BOARD_NO_PEER;
}

/* Filling it in */

void fr_record_introduce(fr_channel *channel, const fr_identity *peer)
{
    if (!channel->record.shown && channel->status == UCS_OK)
        take_record(channel, peer->id);
    ferrule_board_peer_t *record = fr_record_update(channel, fr_now_coarse());
    if (!record)
        return;
    record->id = peer->id;
    record->pid = peer->pid;
    record->rank = peer->id ? peer->rank : -1;
    fr_board *board = board_of(channel);
    __atomic_store_n(&board->shown->peer_count, board->peer_count, __ATOMIC_RELEASE);
}

/* It changes whenever anything moves, and is never zero. */
static uint64_t motion_of(const fr_channel *channel)
{
    const fr_link *link = channel->link;
    uint64_t motion = 1 + channel->frames_received + link->sent + link->written - link->frame_left;
    for (int way = 0; way < FERRULE_BOARD_WAYS; way++)
        motion += channel->traffic->ways[way].count;
    return motion;
}

/* A link that has taken another's place does not know what that one found. */
static void keep_text(ferrule_board_text_t *kept, ferrule_board_text_t text)
{
    *kept = text ? text : *kept;
}

ferrule_board_peer_t *fr_record_update(fr_channel *channel, uint64_t now)
{
    ferrule_board_peer_t *record = channel->record.shown;
    const fr_link *link = channel->link;
    if (!record || channel->status != UCS_OK) /* a link lasts until the end of the pass */
        return NULL;
    fr_link_condition condition = fr_link_describe(link);
    record->state = link->connecting     ? FERRULE_BOARD_CONNECTING
                    : condition.resuming ? FERRULE_BOARD_RESUMING
                                         : FERRULE_BOARD_OPEN;
    record->transport = (uint8_t)fr_link_transport_index(link);
    record->local = link->caps.local;
    record->resumes = channel->record.earlier_resumes + condition.resumes;
    for (int i = 0; i < FERRULE_BOARD_DEVICES; i++)
        record->devices[i] = fr_board_text(board_of(channel), condition.devices[i]);
    keep_text(&record->why_not_shm, link->why_not_shm);
    keep_text(&record->why_not_rdma, link->why_not_rdma);
    memcpy(record->address, link->peer_name, sizeof link->peer_name);

    uint64_t motion = motion_of(channel);
    if (motion != channel->record.motion)
        record->moved_at = now;
    channel->record.motion = motion;
    return record;
}

void fr_record_end(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy)
{
    uint64_t now = fr_now_coarse();
    ferrule_board_peer_t *record = fr_record_update(channel, now);
    if (!record)
        return;
    keep_text(&record->cause, fr_board_text(board_of(channel), cause));
    record->errors += lossy || (cause && status != UCS_ERR_CONNECTION_RESET);
    record->queued = record->outstanding = record->at_limit = 0;
    record->oldest_at = record->held_since = record->unreceived = 0;
    record->ended_at = now;
    record->state = !cause                     ? FERRULE_BOARD_CLOSED
                    : channel->link->peer_left ? FERRULE_BOARD_LEFT
                                               : FERRULE_BOARD_LOST;
    channel->traffic = &channel->set->unrecorded;
    channel->set->ended_records++;
}
