/* The packed forms of addresses and keys, for the tests that look inside them or edit them. */
#ifndef RESILIENCE_FORMATS_H
#define RESILIENCE_FORMATS_H

#include "base/hash.h"
#include "transport/greeting.h"

#include <stddef.h>

/* Followed by an fr_contact. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t route_count;
    uint32_t header_check;
    uint32_t contact_check;
} address_header;

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t prot;
    uint64_t address;
    uint64_t length;
    uint64_t region;
    uint64_t token_address;
    uint64_t token;
    uint64_t allocated;
    int32_t memfd;
    uint32_t check;
} packed_key;

static inline fr_contact *contact_in(void *address)
{
    return (fr_contact *)((address_header *)address + 1);
}

static inline size_t address_length(void *address)
{
    return sizeof(address_header) + sizeof(fr_contact) +
           contact_in(address)->route_count * sizeof(fr_route);
}

/* These two make an edited copy pass for an undamaged one. */

static inline void seal_address(void *address)
{
    address_header *header = address;
    header->header_check = (uint32_t)fr_checksum(header, offsetof(address_header, header_check));
    header->contact_check =
        (uint32_t)fr_checksum(contact_in(address), address_length(address) - sizeof *header);
}

static inline void seal_key(packed_key *key)
{
    key->check = (uint32_t)fr_checksum(key, offsetof(packed_key, check));
}

#endif
