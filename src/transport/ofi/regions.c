/*
 * Registering memory with the worker's cards.
 *
 * A region is registered when it is first needed, and stays so until it is unmapped. Peers have a
 * registration of their own, which ends the moment that happens. Accesses from here share another,
 * which the provider may need for as long as it has one of them.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

typedef struct {
    fr_fabric_mr mr;
    bool tried, made;
} registration;

/* It is in its region's list and its card's, until either goes. */
struct fr_ofi_region {
    fr_ofi *ofi;
    atomic_uint holders; /* those lists, and each access from here */
    fr_list region_node, card_node;
    struct {
        registration for_peers, for_here;
    } on[]; /* each rail */
};

static fr_card_set *cards_of(const fr_ofi *ofi)
{
    return &ofi->transport.transports->regions->cards;
}

/* Any memory */

/* `verbs` cannot register read-only memory, even to send it. That costs one copy, and has no cure.
 */
static void explain_failure(const fr_ofi *ofi, size_t length, unsigned purposes, int error)
{
    bool is_constant = error == -EFAULT && (purposes & FR_MR_COPY_SOURCE);
    struct rlimit locked;
    bool limited = (error == -ENOMEM || error == -EPERM) &&
                   getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY;
    const char *why =
        limited ? "too little memory may be locked; raise the limit, as by `ulimit -l unlimited`"
                : ofi->ops->error_text(error);
    fr_log(!is_constant && fr_is_first_mention("registering", why) ? UCS_LOG_LEVEL_WARN
                                                                   : UCS_LOG_LEVEL_DEBUG,
           "cannot register %zu bytes with %s, so they are copied through packets instead: %s",
           length, ofi->traits->device, why);
}

/* A provider asks the driver about device memory, which works only in that memory's context. */
bool fr_ofi_register(fr_ofi *ofi, unsigned rail, void *data, size_t length,
                     const fr_location *device, unsigned purposes, fr_fabric_mr *mr)
{
    const fr_memory_ops *driver = device ? device->device->ops : NULL;
    fr_device_scope scope;
    if (driver && ((rail && !(ofi->rails[rail].device_types & UCS_BIT(device->type))) ||
                   driver->enter(device, &scope) != UCS_OK))
        return false;
    int error = ofi->ops->register_mr(ofi->rails[rail].fabric, data, length,
                                      device ? device->ordinal : FR_HOST_MEMORY, purposes, mr);
    if (driver)
        driver->leave(&scope);
    if (error && rail)
        fr_diag("cannot register %zu bytes with %s, which is left out of their transfer: %s",
                length, ofi->choice.further.offers[rail - 1].device, ofi->ops->error_text(error));
    else if (error)
        explain_failure(ofi, length, purposes, error);
    return !error;
}

/* Regions. The set's lock is held, except in fr_ofi_drop_region(). */

static fr_ofi_region *find(const fr_ofi *ofi, const fr_region *region)
{
    fr_list_each (at, &region->registrations) {
        fr_ofi_region *known = fr_container_of(at, fr_ofi_region, region_node);
        if (known->ofi == ofi)
            return known;
    }
    return NULL;
}

/* Null for a region that the card cannot reach, or that is being unmapped. */
static fr_ofi_region *find_or_add(fr_ofi *ofi, fr_region *region)
{
    const fr_location *location = &region->location;
    if (!region->token || !region->length ||
        (location->device && !(ofi->traits->device_types & UCS_BIT(location->type))))
        return NULL;
    fr_ofi_region *known = find(ofi, region);
    if (known || !(known = calloc(1, sizeof *known + ofi->rail_count * sizeof *known->on)))
        return known;
    *known = (fr_ofi_region){.ofi = ofi, .holders = 1};
    fr_list_append(&region->registrations, &known->region_node);
    fr_list_append(&ofi->registrations, &known->card_node);
    return known;
}

static bool register_once(fr_ofi *ofi, unsigned rail, const fr_region *region, unsigned purposes,
                          registration *wanted)
{
    if (!wanted->tried)
        wanted->made = fr_ofi_register(ofi, rail, region->address, region->length,
                                       region->location.device ? &region->location : NULL, purposes,
                                       &wanted->mr);
    wanted->tried = true;
    return wanted->made;
}

static void explain_limited_rights(const fr_ofi *ofi)
{
    if (fr_is_first_mention("registering", "rights"))
        fr_warn("memory that peers may only read, or only write, is served by messages: libfabric "
                "would let them do both through %s, unless FI_MR_CACHE_MAX_COUNT=0",
                ofi->traits->device);
}

static bool expose_on(fr_ofi *ofi, unsigned rail, fr_region *region, fr_fabric_place *place)
{
    const fr_access_traits *traits = &ofi->access_traits;
    bool reads = (region->prot & UCP_MEM_MAP_PROT_REMOTE_READ) && !traits->no_gets;
    bool writes = (region->prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) && !traits->no_puts;
    if (reads != writes && traits->ignores_rights) {
        explain_limited_rights(ofi);
        return false;
    }
    unsigned purposes =
        FR_MR_REGION | (reads ? FR_MR_PEER_READS : 0) | (writes ? FR_MR_PEER_WRITES : 0);
    fr_ofi_region *known = reads || writes ? find_or_add(ofi, region) : NULL;
    if (!known || !register_once(ofi, rail, region, purposes, &known->on[rail].for_peers))
        return false;
    *place = known->on[rail].for_peers.mr.place;
    return true;
}

bool fr_ofi_expose_on(fr_ofi *ofi, unsigned rail, fr_region *region, fr_fabric_place *place)
{
    fr_lock_acquire(&cards_of(ofi)->lock);
    bool exposed = expose_on(ofi, rail, region, place);
    fr_lock_release(&cards_of(ofi)->lock);
    return exposed;
}

static fr_card_key expose(fr_card *card, fr_region *region)
{
    fr_ofi *ofi = fr_container_of(card, fr_ofi, card);
    fr_fabric_place place;
    if (!expose_on(ofi, 0, region, &place))
        return (fr_card_key){0};
    return (fr_card_key){ofi->transport.transports->self.id, place.address, place.key};
}

fr_card_key fr_ofi_expose(fr_link *base, fr_region *region)
{
    fr_ofi *ofi = ((fr_ofi_link *)base)->ofi;
    const fr_location *location = &region->location;
    if (location->device && !(base->caps.device_types & UCS_BIT(location->type)))
        fr_link_explain_staging(base, location->type);
    fr_lock_acquire(&cards_of(ofi)->lock);
    fr_card_key key = expose(&ofi->card, region);
    fr_lock_release(&cards_of(ofi)->lock);
    return key;
}

fr_ofi_region *fr_ofi_hold_region(fr_ofi *ofi, unsigned rail, const void *data, size_t length,
                                  const fr_fabric_mr **mr)
{
    fr_region *region = fr_region_hold_covering(ofi->transport.transports->regions, data, length);
    if (!region)
        return NULL;
    fr_lock_acquire(&cards_of(ofi)->lock);
    fr_ofi_region *known = find_or_add(ofi, region);
    if (known && register_once(ofi, rail, region, FR_MR_COPY_SOURCE | FR_MR_COPY_TARGET,
                               &known->on[rail].for_here)) {
        known->holders++;
        *mr = &known->on[rail].for_here.mr;
    } else {
        known = NULL;
    }
    fr_lock_release(&cards_of(ofi)->lock);
    fr_region_drop(region);
    return known;
}

static void deregister(fr_ofi *ofi, unsigned rail, registration *done)
{
    if (done->made)
        ofi->ops->deregister_mr(ofi->rails[rail].fabric, &done->mr);
}

void fr_ofi_drop_region(fr_ofi_region *held)
{
    if (--held->holders)
        return;
    for (unsigned rail = 0; rail < held->ofi->rail_count; rail++)
        deregister(held->ofi, rail, &held->on[rail].for_here);
    free(held);
}

static void forget(fr_ofi_region *known)
{
    for (unsigned rail = 0; rail < known->ofi->rail_count; rail++)
        deregister(known->ofi, rail, &known->on[rail].for_peers);
    fr_list_remove(&known->region_node);
    fr_list_remove(&known->card_node);
    fr_ofi_drop_region(known);
}

static void withdraw(fr_card *card, fr_region *region)
{
    fr_ofi_region *known = find(fr_container_of(card, fr_ofi, card), region);
    if (known)
        forget(known);
}

void fr_ofi_join_cards(fr_ofi *ofi)
{
    ofi->ops->describe_accesses(ofi->fabric, &ofi->access_traits);
    ofi->card = (fr_card){.expose = expose, .withdraw = withdraw};
    FR_LISTS_INIT(&ofi->registrations, &ofi->accesses);
    fr_lock_acquire(&cards_of(ofi)->lock);
    fr_list_append(&cards_of(ofi)->list, &ofi->card.node);
    fr_lock_release(&cards_of(ofi)->lock);
}

void fr_ofi_leave_cards(fr_ofi *ofi)
{
    if (!ofi->card.expose)
        return;
    fr_lock_acquire(&cards_of(ofi)->lock);
    fr_list_remove(&ofi->card.node);
    ofi->card.expose = NULL;
    fr_list_each_safe (at, &ofi->registrations)
        forget(fr_container_of(at, fr_ofi_region, card_node));
    fr_lock_release(&cards_of(ofi)->lock);
}
