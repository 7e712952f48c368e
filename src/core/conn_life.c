#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "core/flush.h"
#include "core/obituary.h"
#include "core/pairing.h"

fr_conn *fr_conn_create(fr_worker *worker)
{
    fr_conn *conn = calloc(1, sizeof *conn);
    if (!conn)
        return NULL;
    conn->worker = worker;
    conn->holders = 1;
    fr_list *lists[] = {
        &conn->queue,         &conn->written,          &conn->held,           &conn->awaiting,
        &conn->working,       &conn->barred,           &conn->flushes,        &conn->offers,
        &conn->node,          &conn->busy_node,        &conn->used_node,      &conn->unflushed_node,
        &conn->flushing_node, &conn->backlog.buffered, &conn->backlog.others, &conn->backlog.node};
    for (size_t i = 0; i < fr_count_of(lists); i++)
        fr_list_init(lists[i]);
    return conn;
}

void fr_conn_drop(fr_conn *conn)
{
    if (--conn->holders == 0)
        free(conn);
}

/* Until a listener answers, its budget is taken to be the same as ours. */
static void learn_peer(fr_conn *conn, const fr_identity *peer)
{
    conn->peer_id = peer->id;
    fr_obituary_revive(conn);
    for (int budget = 0; budget < FR_BUDGETS; budget++)
        conn->credit[budget] += fr_usable_budget(peer->budget) - conn->full_credit;
    conn->full_credit = fr_usable_budget(peer->budget);
}

void fr_conn_link_answered(void *owner, const fr_identity *peer)
{
    fr_conn *conn = owner;
    const char *why_not_shm = conn->worker->site.resources->shm_obstacle;
    fr_info("endpoint to server process %u uses %s (shm: %s)", peer->pid,
            fr_link_kind_label(conn->link->kind),
            why_not_shm ? why_not_shm : "the server could not reach this worker that way");
    learn_peer(conn, peer);
    fr_conn_resume_held(conn);
}

void fr_conn_set_untried(fr_conn *conn, bool untried)
{
    conn->untried = untried;
    size_t surely_eager =
        fr_min(fr_conn_rendezvous_from(conn, false), fr_conn_rendezvous_from(conn, true));
    conn->quick_limit = untried ? 0 : fr_min(conn->link->quick_limit, surely_eager);
    conn->brief_limit =
        !fr_link_kind_is_network(conn->link->kind) ? fr_min(conn->quick_limit, FR_BRIEF + 1) : 0;
}

void fr_conn_attach(fr_conn *conn, fr_link *link, const fr_identity *peer)
{
    fr_worker *worker = conn->worker;
    if (conn->link)
        conn->link->ops->close(conn->link);
    else
        fr_list_append(&worker->conns, &conn->node);
    learn_peer(conn, peer);
    conn->link = link;
    link->owner = conn;
    fr_conn_set_untried(conn, false);
    fr_conn_mark_used(conn); /* its link may have sent a greeting */
    fr_worker_nudge(worker); /* a sleeper has not armed this link */
}

void fr_conn_link_settled(void *owner, fr_link *link)
{
    fr_conn *conn = owner;
    if (link != conn->link) {
        conn->link->ops->close(conn->link);
        conn->link = link;
        link->owner = conn;
    }
    if (conn->ep && conn->ep->conn == conn)
        fr_ep_use(conn->ep, conn);
    if (conn->status == UCS_OK)
        fr_conn_set_untried(conn, conn->untried);
}

void fr_conn_close_link(fr_conn *conn)
{
    conn->worker->frames_received[conn->link->kind] += conn->frames_received;
    conn->link->ops->close(conn->link);
    conn->link = NULL;
    if (conn->exporter)
        conn->worker->context->gpu.module->forget(conn->exporter);
    fr_conn_drop(conn);
}

/* Ending */

bool fr_conn_loses_work(const fr_conn *conn)
{
    const unsigned harmless = FR_REQUEST_INTERNAL | FR_REQUEST_SETTLED | FR_REQUEST_CLOSING;
    const fr_list *lists[] = {&conn->queue, &conn->held, &conn->barred, &conn->awaiting,
                              &conn->working};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each (at, lists[i]) {
            if (!(fr_request_at(at)->flags & harmless))
                return true;
        }
    }
    return conn->in.left || conn->rma_done < conn->rma_sent || fr_conn_has_delegated_puts(conn) ||
           fr_flush_is_unmet(conn);
}

/* A peer that goes with nothing unfinished may be no news. Returns whether it logged. */
static bool report(fr_conn *conn, ucs_status_t status, const char *cause, bool lossy)
{
    const fr_link *link = conn->link;
    if (status == UCS_ERR_CONNECTION_RESET && !lossy) {
        fr_debug("the peer (%s) has left", link->peer_name);
        memcpy(conn->unreported_peer, link->peer_name, sizeof link->peer_name);
        return !link->peer_left && !conn->peer_released && fr_obituary_note(conn);
    }
    fr_obituary_dismiss(conn);
    fr_log(status == UCS_ERR_REJECTED ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
           "%s the peer (%s): %s; %s", link->connecting ? "cannot reach" : "lost", link->peer_name,
           cause,
           link->connecting ? "check that it is running, any firewall, and UCX_NET_DEVICES"
                            : "its outstanding operations fail, and its own output may say more");
    return true;
}

void fr_conn_report_lost_offer(fr_conn *conn)
{
    if (!conn->unreported_peer[0])
        return;
    fr_obituary_dismiss(conn);
    fr_error("lost the peer (%s): it has closed the connection or exited; messages that it had "
             "only offered cannot be received, and its own output may say more",
             conn->unreported_peer);
    conn->unreported_peer[0] = '\0';
}

/* The statuses are the ones that clients of UCX tell apart. */
static ucs_status_t status_for_application(const fr_conn *conn, ucs_status_t status)
{
    if (conn->via_listener)
        return status == UCS_ERR_UNREACHABLE ? UCS_ERR_NOT_CONNECTED : status;
    return status == UCS_ERR_CONNECTION_RESET ? UCS_ERR_ENDPOINT_TIMEOUT : status;
}

/* A close has failed only if something before it has. */
static void fail_all(fr_list *list, ucs_status_t status, bool lossy)
{
    unsigned spared = FR_REQUEST_SETTLED | (lossy ? 0 : FR_REQUEST_CLOSING);
    while (!fr_list_empty(list)) {
        fr_request *request = fr_list_pop(list, fr_request, node);
        fr_request_complete(request, request->flags & spared ? request->result : status);
    }
}

/* A buffer that the peer or the fabric is copying cannot be handed back until it stops, or dies. */
static fr_step wait_for_copy(fr_request *request)
{
    fr_conn *conn = request->conn;
    if (fr_direct_peer_writing(conn->link) || fr_remote_in_use(conn->link))
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    if (fr_list_empty(&conn->working))
        fr_worker_add_chore(conn->worker, &conn->worker->ended, &conn->node);
    fr_request_complete(request, conn->status);
    return FR_STEP_FINISHED;
}

static void set_aside_working(fr_conn *conn, fr_list *doomed)
{
    fr_direct_withdraw(conn->link);
    bool writing = !fr_list_empty(&conn->working) && fr_direct_peer_writing(conn->link);
    fr_list_init(doomed);
    fr_list_each_safe (at, &conn->working) {
        if (writing && (fr_request_at(at)->flags & FR_REQUEST_LENT))
            fr_request_at(at)->step = wait_for_copy;
        else
            fr_list_move(doomed, at);
    }
}

static void set_aside_pinned(fr_conn *conn, fr_list *list)
{
    fr_list_each_safe (at, list) {
        fr_request *request = fr_request_at(at);
        if ((request->flags & FR_REQUEST_HAS_ID) && request->pin) {
            request->step = wait_for_copy;
            fr_list_move(&conn->working, at);
        }
    }
}

static void let_go(fr_conn **other)
{
    if (*other)
        fr_conn_drop(*other);
    *other = NULL;
}

void fr_conn_end(fr_conn *conn, ucs_status_t status, const char *cause)
{
    fr_worker *worker = conn->worker;
    if (conn->status != UCS_OK)
        return;
    if (fr_conn_has_delegated_puts(conn))
        fr_flush_collect_puts(conn, true);
    bool lossy = fr_conn_loses_work(conn);
    bool reported = cause && report(conn, status, cause, lossy);
    conn->lost_sends =
        cause && !conn->link->peer_left && !fr_link_has_delivered(conn->link, conn->link->sent);
    lossy |= conn->lost_sends;
    lossy |= conn->failures.reported != conn->failures.count; /* which was logged at the time */
    conn->status = status = status_for_application(conn, status);
    conn->quick_limit = conn->brief_limit = 0;
    fr_list_detach(&conn->node);
    fr_list_detach(&conn->busy_node);
    fr_list_detach(&conn->used_node);
    if (conn->lost_sends || (status != UCS_ERR_CANCELED && fr_list_linked(&conn->unflushed_node)))
        worker->lost_accesses = status;
    fr_list_detach(&conn->unflushed_node);
    fr_list_detach(&conn->backlog.node);
    fr_flush_judge_all(conn, status);
    let_go(&conn->predecessor);
    let_go(&conn->former);

    fr_list doomed;
    set_aside_working(conn, &doomed);
    fr_remote_withdraw(conn->link);
    if (fr_remote_in_use(conn->link)) {
        set_aside_pinned(conn, &conn->awaiting);
        set_aside_pinned(conn, &conn->queue);
        set_aside_pinned(conn, &conn->written);
    }
    if (fr_list_empty(&conn->working))
        fr_worker_add_chore(worker, &worker->ended, &conn->node);
    else
        fr_conn_mark_busy(conn);

    worker->depth++;
    while (conn->ep)
        fr_ep_conn_ended(conn->ep, conn, lossy, reported);
    fr_conn_abandon_body(conn, status);
    fail_all(&doomed, status, lossy);
    fail_all(&conn->awaiting, status, lossy);
    fail_all(&conn->queue, status, lossy);
    fail_all(&conn->barred, status, lossy);
    fail_all(&conn->held, status, lossy);
    fail_all(&conn->flushes, status, lossy);
    worker->depth--;
}

void fr_conn_link_ended(void *owner, ucs_status_t status, const char *cause)
{
    fr_conn_end(owner, status, cause);
}

bool fr_conn_is_sending(const fr_conn *conn)
{
    return !fr_list_empty(&conn->queue) || !fr_list_empty(&conn->written) ||
           !fr_list_empty(&conn->held) || conn->copies || (conn->link && conn->link->barred);
}

bool fr_conn_is_idle(const fr_conn *conn)
{
    return !fr_conn_is_sending(conn) && fr_list_empty(&conn->awaiting) &&
           fr_list_empty(&conn->working) && fr_list_empty(&conn->flushes) &&
           !fr_list_linked(&conn->unflushed_node);
}

void fr_conn_settle(fr_conn *conn)
{
    if (conn->status != UCS_OK)
        return;
    if (conn->ep && conn->ep->inbound)
        fr_pairing_try_merge(conn->ep);
    if (!conn->peer_released || !fr_conn_is_idle(conn) || conn->debts || conn->in.left)
        return;
    if (!conn->ep || !fr_ep_sends_on(conn->ep, conn))
        fr_conn_end(conn, UCS_ERR_NOT_CONNECTED, NULL);
    else if (!conn->ep->owned && !conn->repliers)
        fr_pairing_keep_for_replies(conn);
}
