#include "perf/lane.h"

#define TAG 0x7a67

const perf_family perf_tags = {.features = UCP_FEATURE_TAG};

ucs_status_ptr_t perf_tag_send(perf_lane *lane, perf_slot *slot)
{
    return ucp_tag_send_nbx(lane->ep, slot->data, lane->out.count, TAG, &lane->out.param);
}

ucs_status_ptr_t perf_tag_send_sync(perf_lane *lane, perf_slot *slot)
{
    return ucp_tag_send_sync_nbx(lane->ep, slot->data, lane->out.count, TAG, &lane->out.param);
}

/* Apart, so that a plain receive saves no registers for it. */
static __attribute__((noinline)) ucs_status_ptr_t probe_and_receive(perf_lane *lane,
                                                                    perf_slot *slot, ucp_tag_t mask)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    for (unsigned idle = 0; !(message = ucp_tag_probe_nb(lane->worker, TAG, mask, 1, &info));)
        perf_lane_progress(lane, &idle);
    return ucp_tag_msg_recv_nbx(lane->worker, slot->data, lane->in.count, message, &lane->in.param);
}

ucs_status_ptr_t perf_tag_receive(perf_lane *lane, perf_slot *slot)
{
    ucp_tag_t mask = lane->flags & PERF_WILDCARD ? 0 : UINT64_MAX;
    if (lane->flags & PERF_PROBE)
        return probe_and_receive(lane, slot, mask);
    return ucp_tag_recv_nbx(lane->worker, slot->data, lane->in.count, TAG, mask, &lane->in.param);
}
