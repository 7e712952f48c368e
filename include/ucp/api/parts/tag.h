/* Tagged messages, which need UCP_FEATURE_TAG. */
#ifndef FERRULE_UCP_TAG_H
#define FERRULE_UCP_TAG_H

#include <ucp/api/parts/request.h>

FERRULE_BEGIN_EXPORTS

/*
 * A message matches a receive when their tags agree in the bits of `tag_mask`. It takes the oldest
 * such receive, and one endpoint's messages are matched in the order they were sent.
 */

/* Finishes when `buffer` may be reused, which may be before the message is matched. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/* Finishes only once a receive has matched the message. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);

/* Takes from any sender. A message that does not fit gives UCS_ERR_MESSAGE_TRUNCATED. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);

/*
 * Finds a message that has arrived unmatched, or returns null. This makes no progress. With
 * `remove`, the message is set aside and must be passed to ucp_tag_msg_recv_nbx(); without it, the
 * result means only yes or no.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info);

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

/* Like ucp_request_check_status(), and fills `info` once the receive has finished. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

FERRULE_END_EXPORTS

#endif
