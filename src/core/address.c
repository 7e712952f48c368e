#include "core/address.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"

/* MPICH copies this much from an address, whatever its length. */
#define ALLOCATION ((size_t)4096)

/* Followed by a contact. The length has a check of its own, so a garbled one is never followed. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t route_count;
    uint32_t header_check;
    uint32_t contact_check;
} address_header;

static size_t contact_size(size_t route_count)
{
    return sizeof(fr_contact) + route_count * sizeof(fr_route);
}

static_assert(sizeof(address_header) + sizeof(fr_contact) + FR_MAX_ROUTES * sizeof(fr_route) <=
                  ALLOCATION,
              "MPICH refuses longer addresses");

static uint32_t check_header(const address_header *header)
{
    return (uint32_t)fr_checksum(header, offsetof(address_header, header_check));
}

ucs_status_t fr_address_pack(const fr_site *site, bool network_only, ucp_address_t **address_p,
                             size_t *length_p)
{
    address_header *header = calloc(1, ALLOCATION);
    if (!header)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's address");
    fr_contact *contact = (fr_contact *)(header + 1);
    fr_site_describe(site, network_only, contact);

    size_t size = contact_size(contact->route_count);
    *header = (address_header){FR_MAGIC, FR_WIRE_VERSION, (uint16_t)contact->route_count, 0,
                               (uint32_t)fr_checksum(contact, size)};
    header->header_check = check_header(header);
    *address_p = (ucp_address_t *)header;
    *length_p = sizeof *header + size;
    return UCS_OK;
}

ucs_status_t fr_address_unpack(const ucp_address_t *address, fr_contact **contact_p)
{
    address_header header;
    if (!address)
        return fr_fail(UCS_ERR_INVALID_PARAM, "a worker's address is a null pointer");
    memcpy(&header.magic, address, sizeof header.magic);
    if (header.magic != FR_MAGIC)
        return fr_fail(UCS_ERR_INVALID_ADDR, "a worker's address is damaged, or comes from UCX; "
                                             "both ends must run Ferrule");
    memcpy(&header, address, sizeof header);
    if (header.header_check != check_header(&header))
        return fr_fail(UCS_ERR_INVALID_ADDR, "a worker's address is damaged");
    if (header.version != FR_WIRE_VERSION)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "a worker's address is for Ferrule's wire version %u, and this process "
                       "speaks %u; run the same release at both ends",
                       header.version, FR_WIRE_VERSION);

    size_t size = contact_size(fr_min(header.route_count, FR_MAX_ROUTES));
    fr_contact *contact = malloc(size);
    if (!contact)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's address");
    memcpy(contact, (const char *)address + sizeof header, size);
    if (header.contact_check != (uint32_t)fr_checksum(contact, size) ||
        contact_size(contact->route_count) != size) {
        free(contact);
        return fr_fail(UCS_ERR_INVALID_ADDR, "a worker's address is damaged or cut short");
    }
    *contact_p = contact;
    return UCS_OK;
}
