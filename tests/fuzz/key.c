/* Any remote key, as it is or with its checksum repaired. What is accepted is used. */
#include <string.h>

#include "mem/packed_rkey.h"
#include "victim.h"

enum {
    REPAIR = 1 << 0,
    TO_ITSELF = 1 << 1,
    NETWORK_ONLY = 1 << 2,
    MOST_ACCESSES = 8,
    MOST_PASSES = 1000,
};

typedef struct {
    int32_t offset; /* from the key's address */
    uint16_t kind, shape;
} access_plan;

static const action accesses[] = {ACT_PUT, ACT_GET, ACT_ATOMIC, ACT_FENCE, ACT_UNMAP, ACT_FLUSH};

static void connect_to(ucp_worker_h target, bool network_only)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                            UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
                              .address_flags = network_only ? UCP_WORKER_ADDRESS_FLAG_NET_ONLY : 0};
    require(ucp_worker_query(target, &attr) == UCS_OK);
    require(victim_connect_to(attr.address) == UCS_OK);
    ucp_worker_release_address(target, attr.address);
}

/* A key is no excuse for an access that never ends. */
static void finish_accesses(ucp_worker_h target)
{
    for (int passes = 0; victim.pending; passes++) {
        require(passes < MOST_PASSES);
        fr_transports_look_everywhere(&target->channels.transports);
        ucp_worker_progress(target);
        victim_progress();
    }
}

static void use_key(ucp_worker_h target, uint64_t address, input *in)
{
    for (int count = 0; in->left && count < MOST_ACCESSES; count++) {
        access_plan plan;
        take(in, &plan, sizeof plan);
        victim.key_address = address + (uint64_t)plan.offset;
        void *pointer;
        ucp_rkey_ptr(victim.key, victim.key_address, &pointer);
        victim_act(accesses[plan.kind % fr_count_of(accesses)], plan.shape);
    }
    victim_act(ACT_FLUSH, 0);
    finish_accesses(target);
}

void try_input(input *in)
{
    unsigned options = take_byte(in);
    struct {
        fr_packed_rkey key;
        fr_packed_export device;
    } packed = {0};
    take(in, &packed.key, sizeof packed.key);
    if (packed.key.memfd == FR_KEY_ON_DEVICE)
        take(in, &packed.device, sizeof packed.device);
    uint32_t check = fr_packed_rkey_check(&packed.key);
    if (options & REPAIR) {
        packed.key.check = check;
        packed.device.check = fr_packed_export_check(&packed.device);
    }

    victim_open();
    ucp_worker_h other;
    require(ucp_worker_create(victim.context, &(ucp_worker_params_t){0}, &other) == UCS_OK);
    ucp_worker_h target = options & TO_ITSELF ? victim.worker : other;
    connect_to(target, options & NETWORK_ONLY);
    ucp_rkey_h key;
    if (ucp_ep_rkey_unpack(victim.ep, &packed, &key) == UCS_OK) {
        require(packed.key.check == check);
        victim.key = key;
        use_key(target, packed.key.address, in);
    }
    victim_act(ACT_ABORT, 0);
    ucp_worker_destroy(other);
    victim_close();
}

void write_seeds(void)
{
    const unsigned paths[] = {0, REPAIR, REPAIR | TO_ITSELF, REPAIR | NETWORK_ONLY};
    victim_open();
    for (region_kind kind = 0; kind < REGIONS; kind++) {
        void *packed;
        size_t size;
        require(ucp_rkey_pack(victim.context, victim.regions[kind], &packed, &size) == UCS_OK);
        require(size == sizeof(fr_packed_rkey));
        for (size_t i = 0; i < fr_count_of(paths); i++) {
            seed_add_byte(paths[i]);
            seed_add(packed, size);
            for (size_t access = 0; access < fr_count_of(accesses); access++)
                seed_add(&(access_plan){8, (uint16_t)access, SIZE_1000}, sizeof(access_plan));
            seed_end();
        }
        ucp_rkey_buffer_release(packed);
    }
    victim_close();
}
