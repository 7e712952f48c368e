#include "proto/rma_device.h"

#include <unistd.h>

#include "base/memfd.h"
#include "channel/barrier.h"
#include "mem/obstacle.h"
#include "proto/ipc.h"

/* The state of an access's request, which also holds its key. */
typedef struct {
    uint64_t address;
    bool is_get;
    uint32_t ticket; /* the seat's count once it had started */
    fr_import import;
} access_state;

static access_state *state_of(const fr_request *request)
{
    return FR_REQUEST_STATE(access_state, request);
}

static fr_ipc_obstacle because(fr_ipc_cause cause)
{
    return (fr_ipc_obstacle){.cause = cause};
}

void fr_rma_device_review(fr_channel *channel)
{
    fr_barrier_review(channel);
    fr_channel_update_limits(channel);
}

/* The copies under way */

/* Asks the device. If it has stopped and left copies unreported, those have failed. */
static void check_queue(fr_ipc *ipc, bool wait)
{
    ucs_status_t status = ipc->ops->finish(ipc->copies.queue, wait);
    if (status == UCS_INPROGRESS)
        return;
    if (status == UCS_OK && !ipc->copies.mute)
        status = UCS_ERR_IO_ERROR; /* another thread has waited, and been told of the fault */
    for (fr_list *at = ipc->channel->accessing.prev;
         at != &ipc->channel->accessing &&
         !fr_seat_has_finished(&ipc->seat, state_of(fr_request_at(at))->ticket);
         at = at->prev) {
        if (fr_request_at(at)->result == UCS_OK)
            fr_request_at(at)->result = status;
    }
    fr_seat_finish_all(&ipc->seat);
}

/* The queue is not kept, since the application may reset the device between transfers. */
static void give_queue_if_idle(fr_ipc *ipc)
{
    if (ipc->copies.queue && fr_list_empty(&ipc->channel->accessing)) {
        ipc->ops->give(ipc->copies.queue);
        ipc->copies.queue = NULL;
    }
}

/* For a request that is on no list. A failure that the starting call returns is no flush's. */
static void conclude(fr_channel *channel, fr_request *request, ucs_status_t status)
{
    channel->flush.by_card--;
    fr_flush_note_done(channel, request->number);
    if (status != UCS_OK && !(request->flags & FR_REQUEST_STARTING))
        fr_flush_note_failure(channel, status);
    fr_request_complete(request, status);
}

static bool oldest_has_finished(fr_channel *channel)
{
    return channel->status == UCS_OK && !fr_list_empty(&channel->accessing) &&
           fr_seat_has_finished(&fr_ipc_of(channel)->seat,
                                state_of(fr_request_at(channel->accessing.next))->ticket);
}

/* A worker does not sleep while a request has a step, so waiting here needs no wake-up. */
static fr_step watch(fr_request *watcher)
{
    fr_channel *channel = watcher->channel;
    fr_ipc *ipc = fr_ipc_of(channel);
    if (fr_list_empty(&channel->accessing)) {
        ipc->copies.watched = false;
        fr_list_remove(&watcher->node);
        fr_request_finish(watcher);
    } else if (!oldest_has_finished(channel)) {
        check_queue(ipc, false);
        if (!oldest_has_finished(channel))
            return FR_STEP_WAITING;
    }
    while (oldest_has_finished(channel)) { /* each may end the channel, and the watcher with it */
        fr_request *request = fr_list_pop(&channel->accessing, fr_request, node);
        ipc->ops->release_import(ipc->copies.queue, &state_of(request)->import);
        give_queue_if_idle(ipc);
        conclude(channel, request, request->result);
    }
    fr_rma_device_review(channel);
    return FR_STEP_FINISHED;
}

bool fr_rma_device_wait(fr_channel *channel)
{
    if (channel->link->ops->start_access)
        return !channel->flush.by_card;
    fr_list_each (at, &channel->behind_barrier) {
        if (fr_request_at(at)->flags & FR_REQUEST_BARRIER)
            return false;
    }
    fr_ipc *ipc = fr_ipc_of(channel);
    if (ipc && ipc->copies.queue)
        check_queue(ipc, true);
    return true;
}

static void leave_seat(fr_ipc *ipc)
{
    if (ipc->copies.signalled)
        ipc->ops->unpin(ipc->seat.finished);
    ipc->copies.signalled = false;
    fr_seat_leave(&ipc->seat);
}

void fr_rma_device_end(fr_channel *channel)
{
    fr_ipc *ipc = fr_ipc_of(channel);
    if (ipc->copies.queue) {
        check_queue(ipc, true);
        fr_list_each (at, &channel->accessing)
            ipc->ops->release_import(ipc->copies.queue, &state_of(fr_request_at(at))->import);
        ipc->ops->give(ipc->copies.queue);
    }
    leave_seat(ipc);
}

/* Starting. Each of these returns FR_IPC_PENDING if the access is to be tried again. */

static fr_region_name name_of(const fr_rkey *key)
{
    return (fr_region_name){key->guard.gate, key->region, key->guard.value};
}

static fr_device_access extent_of(const fr_request *request)
{
    const access_state *state = state_of(request);
    return (fr_device_access){state->address, request->data.length,
                              state->is_get ? FR_READ : FR_WRITE};
}

/* What can be told without trying. Within one process, any memory can be reached. */
static fr_ipc_obstacle foresee(const fr_link *link, const fr_cursor *data, const fr_rkey *key)
{
    fr_ipc_obstacle theirs = fr_ipc_obstacle_of_peer(key->exported.obstacle);
    if (!key->try_direct || link->caps.loopback || theirs.cause == FR_IPC_NOT_WANTED ||
        !fr_memory_may_share(&data->pipe->location) || !(link->caps.local || link->connecting))
        return because(FR_IPC_NOT_WANTED);
    if (link->ops->start_access)
        return because(link->caps.local ? FR_IPC_BY_FABRIC : FR_IPC_NOT_WANTED);
    if (link->connecting)
        return because(fr_cursor_device(data) ? FR_IPC_PENDING : FR_IPC_NOT_WANTED);
    if (!fr_cursor_device(data))
        return because(FR_IPC_SCATTERED);
    if (theirs.cause && link->caps.peer_pid != getpid())
        return theirs;
    return because(key->guard.gate ? FR_IPC_POSSIBLE : FR_IPC_NO_GATE);
}

static void link_connected(void *request, ucs_status_t status, void *channel)
{
    (void)request;
    if (status == UCS_OK)
        fr_rma_device_review(channel);
}

/* Most links do not announce that they have connected, but a marker leaves the queue then. */
static fr_ipc_obstacle await_link(fr_channel *channel)
{
    fr_request *marker = fr_request_internal(&channel->set->requests);
    if (!marker)
        return because(FR_IPC_NOT_WANTED);
    marker->flags |= FR_REQUEST_PASSES_BARRIER;
    fr_request_on_completion(marker, link_connected, channel);
    fr_request_set_marker(marker);
    fr_channel_submit(channel, marker, fr_request_finish, FR_SEND_IN_TURN);
    return because(FR_IPC_PENDING);
}

/* Every earlier access must be over, or in the queue. */
static fr_ipc_obstacle await_frames(fr_channel *channel, const fr_request *request)
{
    const fr_list *accessing = &channel->accessing;
    if (!fr_list_empty(accessing))
        return because(fr_request_at(accessing->prev)->number + 1 == request->number
                           ? FR_IPC_POSSIBLE
                           : FR_IPC_PENDING);
    if (channel->flush.accesses_done + 1 >= request->number)
        return because(FR_IPC_POSSIBLE);
    return because(fr_flush_confirm(channel, request->number - 1) ? FR_IPC_PENDING
                                                                  : FR_IPC_NOT_WANTED);
}

/*
 * Borrowing the gate through /proc needs no help from the peer, but its process must be visible. It
 * reaches any context there, so the seat that a key has led to may be the wrong one for the next.
 */
static fr_ipc_obstacle take_seat(fr_ipc *ipc, const fr_rkey *key)
{
    pid_t peer = ipc->channel->link->caps.peer_pid;
    if (ipc->seat.identity != key->guard.gate && peer) {
        if (ipc->loan.pending || ipc->copies.queue)
            return because(FR_IPC_PENDING);
        fr_seat fresh;
        int memfd = fr_memfd_borrow(peer, key->guard.gate_memfd);
        if (fr_seat_take(&fresh, memfd, key->guard.gate)) {
            leave_seat(ipc);
            ipc->seat = fresh;
        }
        fr_fd_close(memfd);
    }
    if (!ipc->seat.gate)
        return fr_loan_ask(ipc->channel, &(fr_loan_wish){FR_LOAN_OF_GATE, .subject = name_of(key)});
    ipc->gate = ipc->seat.identity;
    return because(ipc->seat.identity == key->guard.gate ? FR_IPC_POSSIBLE : FR_IPC_STALE);
}

/* A buffer on another device needs another queue, and so waits until this one is empty. */
static fr_ipc_obstacle take_queue(fr_ipc *ipc, const fr_location *location)
{
    fr_device_copies *copies = &ipc->copies;
    if (copies->queue)
        return because(copies->ordinal == location->ordinal ? FR_IPC_POSSIBLE : FR_IPC_PENDING);
    copies->queue = ipc->ops->take(location);
    copies->ordinal = location->ordinal;
    ipc->seat.finished->halted = false; /* that was said of an earlier queue */
    return because(copies->queue ? FR_IPC_POSSIBLE : FR_IPC_NOT_WANTED);
}

/* The region may be unmapped meanwhile, and that is then the cause of any failure. */
static fr_ipc_obstacle map(fr_ipc *ipc, fr_request *request)
{
    const fr_location *location = fr_cursor_device(&request->data);
    access_state *state = state_of(request);
    fr_import_wish wish = {&request->key->exported, state->address, request->data.length,
                           name_of(request->key)};
    fr_ipc_obstacle obstacle = fr_memory_import(location, ipc->copies.queue, &wish, &state->import);
    if (obstacle.cause == FR_IPC_PENDING)
        obstacle =
            fr_loan_ask(ipc->channel, &(fr_loan_wish){FR_LOAN_OF_REGION, wish.region, *location,
                                                      *wish.exported, state->import.missing_from});
    return obstacle.cause && !fr_seat_is_open(&ipc->seat, &wish.region) ? because(FR_IPC_STALE)
                                                                        : obstacle;
}

static bool start_watching(fr_ipc *ipc)
{
    fr_request *watcher =
        ipc->copies.watched ? NULL : fr_request_internal(&ipc->channel->set->requests);
    if (watcher) {
        fr_channel_work(ipc->channel, watcher, watch, true);
        ipc->copies.watched = true;
    }
    return ipc->copies.watched;
}

/* A copy that the driver refuses keeps its place, so that accesses end in order. */
static fr_ipc_obstacle enqueue(fr_ipc *ipc, fr_request *request)
{
    fr_device_copies *copies = &ipc->copies;
    access_state *state = state_of(request);
    fr_region_name name = name_of(request->key);
    if (!start_watching(ipc) || !fr_seat_start(&ipc->seat, &name, extent_of(request))) {
        ipc->ops->release_import(copies->queue, &state->import);
        return because(copies->watched ? FR_IPC_STALE : FR_IPC_NOT_WANTED);
    }
    state->ticket = ipc->seat.count;
    fr_list_move(&ipc->channel->accessing, &request->node);
    void *here = request->data.base, *there = state->import.pointer;
    request->result = ipc->ops->copy(copies->queue, state->is_get ? here : there,
                                     state->is_get ? there : here, request->data.length);
    copies->signalled = true;
    copies->mute =
        copies->mute || !ipc->ops->signal(copies->queue, ipc->seat.finished, state->ticket);
    if (copies->mute)
        check_queue(ipc, true);
    return because(FR_IPC_POSSIBLE);
}

static fr_ipc_obstacle start(fr_channel *channel, fr_request *request)
{
    const fr_rkey *key = request->key;
    const fr_location *location = fr_cursor_device(&request->data);
    fr_ipc_obstacle obstacle = foresee(channel->link, &request->data, key);
    if (obstacle.cause == FR_IPC_PENDING)
        return await_link(channel);
    if (!obstacle.cause)
        obstacle = await_frames(channel, request);
    if (obstacle.cause)
        return obstacle;
    fr_ipc *ipc = fr_ipc_prepare(channel, location, &key->exported);
    obstacle = ipc ? take_seat(ipc, key) : because(FR_IPC_NOT_WANTED);
    if (obstacle.cause)
        return obstacle;
    fr_region_name name = name_of(key);
    if (!fr_seat_allows(&ipc->seat, &name, extent_of(request)))
        return because(FR_IPC_STALE);
    obstacle = take_queue(ipc, location);
    if (!obstacle.cause)
        obstacle = map(ipc, request);
    if (!obstacle.cause)
        obstacle = enqueue(ipc, request);
    give_queue_if_idle(ipc);
    return obstacle;
}

/* Neither a frame nor a failure may overtake the copies under way. */
static fr_step step(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_ipc_obstacle obstacle = start(channel, request);
    if (!obstacle.cause)
        return FR_STEP_FINISHED;
    if (obstacle.cause == FR_IPC_PENDING || !fr_list_empty(&channel->accessing))
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    if (obstacle.cause == FR_IPC_STALE) {
        conclude(channel, request, fr_rma_report_stale());
        return FR_STEP_FINISHED;
    }
    fr_ipc_obstacle_report(obstacle);
    request->key->try_direct = false;
    const access_state *state = state_of(request);
    fr_rma_fall_back(channel, request, state->address, state->is_get, FR_SEND_IN_TURN);
    return FR_STEP_FINISHED;
}

bool fr_rma_device_take(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address,
                        bool is_get)
{
    fr_ipc_obstacle obstacle = foresee(channel->link, &request->data, key);
    if (obstacle.cause && obstacle.cause != FR_IPC_PENDING) {
        fr_ipc_obstacle_report(obstacle);
        return false;
    }
    fr_rma_entrust(channel, request, key);
    *state_of(request) = (access_state){.address = address, .is_get = is_get};
    fr_barrier_submit(channel, request, step);
    fr_channel_update_limits(channel);
    return true;
}
