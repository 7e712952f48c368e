#include "transport/self.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"

typedef struct self_link {
    fr_ring_link ring;
    struct self_link *twin; /* the last of the two to close unmaps the segment */
} self_link;

static void wake_self(fr_ring_link *link)
{
    link->set->home->woke_itself = true;
    fr_home_ring_bell(link->set->home);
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
                                     .close = self_close};

ucs_status_t fr_self_dial(fr_ring_set *set, const fr_greeting *hello, fr_link **link_p)
{
    self_link *ends[2] = {calloc(1, sizeof(self_link)), calloc(1, sizeof(self_link))};
    fr_segment *segment =
        ends[0] && ends[1] && fr_ring_set_reserve(set, 2) ? fr_segment_map(-1) : NULL;
    if (!segment) {
        free(ends[0]);
        free(ends[1]);
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's connection to itself");
    }

    for (int side = 0; side < 2; side++) {
        ends[side]->ring.link =
            (fr_link){.ops = &self_ops, .kind = FR_LINK_SELF, .peer_name = "this worker"};
        ends[side]->ring.wake_peer = wake_self;
        ends[side]->ring.peer_doorbell = set->doorbell;
        ends[side]->twin = ends[!side];
        fr_ring_link_init(&ends[side]->ring, set, segment, side, &set->home->self);
    }
    fr_admission admission = set->home->admit(set->home, &ends[1]->ring.link, hello);
    if (admission != FR_LINK_TAKEN) {
        self_close(&ends[0]->ring.link);
        self_close(&ends[1]->ring.link);
        if (admission == FR_LINK_REFUSED)
            return UCS_ERR_UNREACHABLE;
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's connection to itself");
    }
    *link_p = &ends[0]->ring.link;
    return UCS_OK;
}
