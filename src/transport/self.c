/*
 * Links from a worker to itself.
 *
 * They are rings in anonymous memory rather than direct calls, so that a send to oneself runs no
 * callback and behaves like any other.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/shm/direct.h"
#include "transport/shm/ring_link.h"

typedef struct self_link {
    fr_ring_link ring;
    struct self_link *twin; /* the last of the two to close unmaps the segment */
} self_link;

static void wake_self(fr_ring_link *link)
{
    link->set->transports->woke_itself = true;
    fr_transports_write_wakeup(link->set->transports);
}

static void self_close(fr_link *base)
{
    self_link *link = (self_link *)base;
    if (link->twin) {
        link->twin->twin = NULL;
        link->twin->ring.link.peer_left = true;
        fr_ring_link_hang_up(&link->twin->ring);
    } else {
        munmap(link->ring.segment, sizeof(fr_segment));
    }
    fr_ring_link_fini(&link->ring);
    free(link);
}

static bool twin_has_gone(fr_link *base)
{
    return !((self_link *)base)->twin;
}

static const fr_link_ops self_ops = {.send = fr_ring_link_send,
                                     .write = fr_ring_link_write,
                                     .peer_has_gone = twin_has_gone,
                                     .close = self_close,
                                     .get = fr_direct_get,
                                     .can_get = fr_direct_can_get,
                                     .withdraw = fr_direct_withdraw};

static const fr_link_caps self_caps = {.ucx_name = "self",
                                       .latency = 3e-8F,
                                       .bandwidth = 2e10F,
                                       .rendezvous_from = 48 * FR_KIB,
                                       .loopback = true};

/* Returns one end, having had the other admitted. */
static ucs_status_t dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    fr_ring_set *set = transport->transports->rings;
    self_link *ends[2] = {calloc(1, sizeof(self_link)), calloc(1, sizeof(self_link))};
    fr_segment *segment =
        ends[0] && ends[1] && fr_ring_set_reserve(set, 2) ? fr_segment_map(-1) : NULL;
    if (!segment) {
        free(ends[0]);
        free(ends[1]);
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's connection to itself");
    }

    for (int side = 0; side < 2; side++) {
        ends[side]->ring.link = (fr_link){.ops = &self_ops,
                                          .caps = self_caps,
                                          .transport = transport,
                                          .peer_name = "this worker"};
        ends[side]->ring.link.caps.peer_pid = getpid();
        ends[side]->ring.wake_peer = wake_self;
        ends[side]->ring.peer_doorbell = set->doorbell;
        ends[side]->twin = ends[!side];
        fr_ring_link_init(&ends[side]->ring, segment, side, &peer->who);
    }
    fr_admission admission = set->transports->admit(set->transports, &ends[1]->ring.link, hello);
    if (admission != FR_LINK_TAKEN) {
        self_close(&ends[0]->ring.link);
        self_close(&ends[1]->ring.link);
        *why = "its call has been given up";
        if (admission == FR_LINK_REFUSED)
            return UCS_ERR_UNREACHABLE;
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's connection to itself");
    }
    *link_p = &ends[0]->ring.link;
    return UCS_OK;
}

static const char *obstacle(const fr_transport *transport, const fr_contact *peer)
{
    return peer->who.id != transport->transports->self.id ? "it is another worker"
                                                          : transport->finding->obstacle;
}

static ucs_status_t survey(fr_resources *resources, const fr_settings *settings,
                           fr_finding *finding)
{
    (void)resources;
    if (!(settings->transports & FR_TLS_SELF))
        finding->obstacle = FR_NOT_LISTED;
    else if (!fr_settings_allow_device(settings->self_devices, "memory"))
        finding->obstacle = "left out by UCX_SELF_DEVICES";
    return UCS_OK;
}

static void list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg)
{
    (void)resources;
    fr_list_device((ferrule_device_t){"self", "memory", "loopback", 0, "within one worker"},
                   finding->obstacle, visit, arg);
}

const fr_transport_ops fr_self_transport = {.name = "self",
                                            .size = sizeof(fr_transport),
                                            .survey = survey,
                                            .list_devices = list_devices,
                                            .obstacle = obstacle,
                                            .dial = dial};
