/* Any worker address, as it is or with its checksums repaired. What is accepted is dialled. */
#include <string.h>
#include <unistd.h>

#include "peer.h"

enum {
    REPAIR = 1 << 0,
    LAZY = 1 << 1, /* no error handling, so that only the first send dials */
};

static ucs_status_t connect_lazily(const peer_address *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)address};
    ucp_ep_h ep;
    ucs_status_t status = ucp_ep_create(victim.worker, &params, &ep);
    victim.ep = status == UCS_OK ? ep : NULL;
    return status;
}

void try_input(input *in)
{
    unsigned options = take_byte(in);
    peer_address address;
    take(in, &address, sizeof address);
    peer_address sealed = address;
    fr_address_seal(&sealed.header);
    if (options & REPAIR)
        address = sealed;

    victim_open();
    int listener = peer_listen();
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    ucs_status_t queried = ucp_worker_address_query((ucp_address_t *)&address, &attr);
    ucs_status_t status = options & LAZY ? connect_lazily(&address) : victim_connect_to(&address);
    if (memcmp(address.words, sealed.words, sizeof address.words) != 0)
        require(queried != UCS_OK);
    require(status != UCS_OK || queried == UCS_OK);

    victim_act(ACT_TAG_RECEIVE, SIZE_20000);
    victim_act(ACT_TAG_SEND, SIZE_100);
    victim_act(ACT_STREAM_SEND, SIZE_1000);
    victim_act(ACT_FLUSH, 0);
    victim_progress();
    close(listener);
    victim_progress();
    victim_close();
}

static void seed_address(const void *address, size_t length)
{
    for (unsigned options = 0; options <= (REPAIR | LAZY); options++) {
        seed_add_byte(options);
        seed_add(address, length);
        seed_end();
    }
}

void write_seeds(void)
{
    victim_open();
    ucp_address_t *own;
    size_t length;
    require(ucp_worker_get_address(victim.worker, &own, &length) == UCS_OK);
    seed_address(own, length);
    ucp_worker_release_address(victim.worker, own);

    const unsigned route_counts[] = {0, 1, 3, FR_MAX_ROUTES};
    for (size_t i = 0; i < fr_count_of(route_counts); i++) {
        peer_address forged =
            forge_address(&(fr_identity){1, FR_MIB, FR_WORKER_SHM, 1, -1, 0}, route_counts[i]);
        seed_address(&forged, sizeof forged.header + forged.header.body_length);
    }
    victim_close();
}
