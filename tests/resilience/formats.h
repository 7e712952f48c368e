/* For the tests that look inside addresses and keys, or edit them. */
#ifndef RESILIENCE_FORMATS_H
#define RESILIENCE_FORMATS_H

#include "harness.h"
#include "mem/packed_rkey.h"
#include "transport/address.h"

#include <stdlib.h>
#include <string.h>

/* A copy that lasts as scratch does. address_of() packs an edited one. */
static inline fr_contact *contact_in(const void *address)
{
    fr_contact *contact = NULL;
    check_ok(fr_address_unpack(address, &contact));
    size_t size = sizeof *contact + contact->route_count * sizeof(fr_route);
    fr_contact *copy = memcpy(scratch(size), contact, size);
    free(contact);
    return copy;
}

static inline ucp_address_t *address_of(const fr_contact *contact)
{
    void *address = scratch(FR_ADDRESS_ROOM);
    fr_address_pack(contact, address);
    return address;
}

static inline size_t address_length(const void *address)
{
    return sizeof(fr_address_header) + ((const fr_address_header *)address)->body_length;
}

/* Makes an edited key pass for an undamaged one. */
static inline void seal_key(fr_packed_rkey *key)
{
    key->check = fr_packed_rkey_check(key);
}

#endif
