#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/footprint.h"
#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

/* Registering memory is slow, so packets are made this many bytes' worth at a time. */
#define SLAB_SIZE (512 * FR_KIB)

typedef struct fr_ofi_slab {
    struct fr_ofi_slab *next;
    char *memory;
    fr_fabric_mr mr;
    fr_ofi_packet packets[];
} slab;

/* Packets */

static int add_slab(fr_ofi *ofi)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t stride = fr_align_up(ofi->traits->packet_size, FR_CACHE_LINE);
    size_t count = fr_max(1, SLAB_SIZE / stride), size = fr_align_up(count * stride, page);
    slab *added = calloc(1, sizeof *added + count * sizeof(fr_ofi_packet));
    char *memory = added ? aligned_alloc(page, size) : NULL;
    unsigned purposes = FR_MR_MESSAGES | FR_MR_COPY_SOURCE | FR_MR_COPY_TARGET;
    int error = memory ? ofi->ops->register_mr(ofi->fabric, memory, size, FR_HOST_MEMORY, purposes,
                                               &added->mr)
                       : -ENOMEM;
    if (error) {
        free(memory);
        free(added);
        return error;
    }
    added->memory = memory;
    added->next = ofi->slabs;
    ofi->slabs = added;
    for (size_t i = 0; i < count; i++) {
        added->packets[i] = (fr_ofi_packet){.mr = &added->mr, .bytes = memory + i * stride};
        fr_ofi_return_packet(ofi, &added->packets[i]);
    }
    return 0;
}

fr_ofi_packet *fr_ofi_take_packet(fr_ofi *ofi)
{
    if (fr_list_empty(&ofi->spare_packets) && add_slab(ofi) != 0)
        return NULL;
    return fr_list_pop(&ofi->spare_packets, fr_ofi_packet, work.node);
}

fr_ofi_packet *fr_ofi_borrow_packet(fr_ofi *ofi)
{
    bool is_last = ofi->spare_packets.next == ofi->spare_packets.prev;
    return is_last && add_slab(ofi) != 0 ? NULL : fr_ofi_take_packet(ofi);
}

/* Last in, first out, so that a packet is used again while it is in the cache. */
void fr_ofi_return_packet(fr_ofi *ofi, fr_ofi_packet *packet)
{
    fr_list_insert_after(&ofi->spare_packets, &packet->work.node);
}

void fr_ofi_post_receive(fr_ofi *ofi, fr_ofi_packet *packet)
{
    fr_fabric_operation receive = {0, packet->bytes, ofi->traits->packet_size, packet->mr,
                                   &packet->work.context};
    if (ofi->stopped || ofi->ops->receive(ofi->fabric, &receive) != 0)
        fr_list_append(&ofi->idle_receives, &packet->work.node);
}

/* Peers. Providers differ on an address that is entered twice, so links to one worker share it. */

fr_ofi_peer *fr_ofi_acquire_peer(fr_ofi *ofi, const char name[FR_FABRIC_NAME_SIZE])
{
    fr_list_each (at, &ofi->peers) {
        fr_ofi_peer *known = fr_container_of(at, fr_ofi_peer, node);
        if (memcmp(known->name, name, sizeof known->name) == 0) {
            known->links++;
            return known;
        }
    }
    fr_ofi_peer *peer = calloc(1, sizeof *peer);
    if (!peer || ofi->ops->enter_peer(ofi->fabric, name, &peer->address) != 0) {
        free(peer);
        return NULL;
    }
    peer->links = 1;
    memcpy(peer->name, name, sizeof peer->name);
    fr_list_append(&ofi->peers, &peer->node);
    return peer;
}

void fr_ofi_release_peer(fr_ofi *ofi, fr_ofi_peer *peer)
{
    fr_assert(peer->links);
    if (--peer->links || ofi->stopped)
        return;
    if (!ofi->traits->may_remove_peers) {
        fr_ofi_doubt_paths(ofi, peer);
        return;
    }
    if (peer->inlet.entered)
        ofi->ops->remove_inlet(ofi->fabric, peer->inlet.address);
    ofi->ops->remove_peer(ofi->fabric, peer->address);
    fr_ofi_forget_paths(ofi, peer);
    fr_list_remove(&peer->node);
    free(peer);
}

/* Life cycle */

static void close_endpoint(fr_ofi *ofi)
{
    if (!ofi->fabric)
        return;
    fr_ofi_leave_cards(ofi);
    ofi->ops->stop(ofi->fabric);
    fr_list_each_safe (at, &ofi->abandoned)
        fr_ofi_free_copy(fr_container_of(at, fr_ofi_work, node));
    for (slab *next; ofi->slabs; ofi->slabs = next) {
        next = ofi->slabs->next;
        ofi->ops->deregister_mr(ofi->fabric, &ofi->slabs->mr);
        free(ofi->slabs->memory);
        free(ofi->slabs);
    }
    fr_ofi_close_rails(ofi);
    ofi->ops->close(ofi->fabric);
    ofi->fabric = NULL;
    ofi->wakes = false;
    FR_LISTS_INIT(&ofi->spare_packets, &ofi->idle_receives);
}

/* Some packets are left for sending, since regions may take all the memory that may be locked. */
static int post_receives(fr_ofi *ofi)
{
    for (unsigned i = 0; i < ofi->traits->receive_depth; i++) {
        int error = fr_list_empty(&ofi->spare_packets) ? add_slab(ofi) : 0;
        if (error)
            return error;
        fr_ofi_packet *packet = fr_ofi_take_packet(ofi);
        packet->work.kind = FR_OFI_RECEIVE;
        fr_ofi_post_receive(ofi, packet);
    }
    return fr_list_empty(&ofi->spare_packets) ? add_slab(ofi) : 0;
}

int fr_ofi_open_fabric(fr_ofi *ofi, const fr_fabric_provider *provider, fr_fabric **fabric_p)
{
    fr_footprint *before = fr_footprint_take();
    if (!before)
        return -ENOMEM;
    fr_transports *transports = ofi->transport.transports;
    int sleeper = transports->self.flags & FR_WORKER_SLEEPS ? transports->poller.fd : -1;
    int error = ofi->ops->open(provider, sleeper, fabric_p);
    fr_footprint_restore(before);
    return error;
}

int fr_ofi_open_outlet(fr_ofi *ofi, fr_fabric *fabric)
{
    fr_footprint *before = fr_footprint_take();
    if (!before)
        return -ENOMEM;
    int error = ofi->ops->open_outlet(fabric);
    fr_footprint_restore(before);
    return error;
}

static int open_endpoint(fr_ofi *ofi)
{
    int error = fr_ofi_open_fabric(ofi, ofi->choice.provider, &ofi->fabric);
    if (!error)
        error = ofi->ops->name(ofi->fabric, ofi->name);
    if (error)
        return error;
    ofi->wakes = ofi->ops->wakes(ofi->fabric);
    error = post_receives(ofi);
    if (error)
        return error;
    fr_ofi_init_rails(ofi);
    fr_ofi_join_cards(ofi);
    return 0;
}

bool fr_ofi_open(fr_ofi *ofi)
{
    if (ofi->fabric || ofi->broken)
        return !ofi->broken;
    if (!fr_ofi_choose(&ofi->choice, &ofi->transport))
        return false;
    ofi->ops = ofi->choice.ops;
    int error = open_endpoint(ofi);
    if (!error)
        return true;
    close_endpoint(ofi);
    ofi->broken = true;
    if (fr_is_first_mention(ofi->traits->device, ofi->ops->error_text(error)))
        fr_warn("cannot open %s through libfabric's %s provider: %s%s; falling back to TCP where "
                "UCX_TLS allows it",
                ofi->traits->device, ofi->traits->provider, ofi->ops->error_text(error),
                error == -ENOMEM ? " (see `ulimit -l`)" : "");
    return false;
}

void fr_ofi_close(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    while (!fr_list_empty(&ofi->links))
        fr_ofi_link_free(fr_list_pop(&ofi->links, fr_ofi_link, node));
    fr_ofi_free_accesses(ofi);
    fr_ofi_free_pieces(ofi);
    fr_list_each_safe (at, &ofi->peers) {
        free(fr_container_of(at, fr_ofi_peer, node)->paths);
        free(fr_container_of(at, fr_ofi_peer, node));
    }
    close_endpoint(ofi);
    fr_ofi_choice_fini(&ofi->choice);
    fr_timer_stop(&ofi->transport.transports->poller, &ofi->timer);
    fr_timer_stop(&ofi->transport.transports->poller, &ofi->watchdog);
    fr_timer_stop(&ofi->transport.transports->poller, &ofi->rail_watchdog);
    fr_id_table_fini(&ofi->ids);
}
