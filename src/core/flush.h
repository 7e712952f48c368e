/*
 * Flushes and fences.
 *
 * Sends are done once they are written. Only remote accesses that went as messages need the
 * peer's word, and any reply to a later one gives it, since the peer works in order.
 */
#ifndef FR_CORE_FLUSH_H
#define FR_CORE_FLUSH_H

#include "core/conn.h"

/* Counts an access that goes as a message, and returns its place in the order. */
uint64_t fr_flush_note_access(fr_conn *conn);

/* The peer has carried out every access up to this one. */
void fr_flush_note_done(fr_conn *conn, uint64_t sequence);

/* The first only logs. The second is for an access with no reply: the next flush fails. */
void fr_flush_report_refusal(const fr_conn *conn);
void fr_flush_note_refusal(fr_conn *conn, ucs_status_t status);

/* Whether a flush would have nothing to wait for or report. */
bool fr_flush_is_needless(const fr_conn *conn);

/*
 * Open MPI can spin on a get and a flush, both of which finish at once, while its peer waits for it
 * to answer an atomic. So now and then a flush with nothing to do finishes only through progress.
 */
bool fr_flush_should_yield(fr_worker *worker);

/* Each completes the request when all that was started before it is done. */
void fr_flush_conn(fr_conn *conn, fr_request *request);
void fr_flush_worker(fr_worker *worker, fr_request *request);

/* Completes a flush that was waiting for the peer's DONE. */
void fr_flush_answered(fr_request *request);

void fr_flush_fence(fr_worker *worker);

fr_verdict fr_flush_on_flush(fr_conn *conn, const fr_wire *head, const fr_body *body);

#endif
