#include "transport/address.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"

#define BODY_ROOM (FR_ADDRESS_ROOM - sizeof(fr_address_header))

static uint32_t check_header(const fr_address_header *header)
{
    return (uint32_t)fr_checksum(header, offsetof(fr_address_header, header_check));
}

static uint32_t check_body(const void *body, const fr_address_header *header)
{
    return (uint32_t)fr_checksum(body, fr_min(header->body_length, BODY_ROOM));
}

void fr_address_seal(fr_address_header *address)
{
    address->header_check = check_header(address);
    address->body_check = check_body(address + 1, address);
}

static size_t shared_prefix(const fr_route *a, const fr_route *b)
{
    size_t shared = sizeof *a;
    while (memcmp(a, b, shared) != 0)
        shared--;
    return shared;
}

size_t fr_address_pack(const fr_contact *contact, fr_address_header *address)
{
    char *body = (char *)(address + 1);
    size_t length = sizeof *contact;
    fr_contact fixed = *contact;
    fr_route previous = {0};
    for (fixed.route_count = 0; fixed.route_count < contact->route_count; fixed.route_count++) {
        const fr_route *route = &contact->routes[fixed.route_count];
        size_t shared = shared_prefix(route, &previous), rest = sizeof *route - shared;
        if (length + 1 + rest > BODY_ROOM)
            break;
        body[length++] = (char)shared;
        memcpy(body + length, (const char *)route + shared, rest);
        length += rest;
        previous = *route;
    }
    memcpy(body, &fixed, sizeof fixed);
    *address =
        (fr_address_header){FR_ADDRESS_MAGIC, FR_WIRE_VERSION, (uint16_t)length, UINT32_MAX, 0, 0};
    fr_address_seal(address);
    return sizeof *address + length;
}

static bool unpack_routes(const unsigned char *at, const unsigned char *end, fr_contact *contact)
{
    fr_route route = {0};
    for (unsigned i = 0; i < contact->route_count; i++) {
        size_t shared = at < end ? *at++ : SIZE_MAX;
        if (shared > sizeof route || sizeof route - shared > (size_t)(end - at))
            return false;
        memcpy((char *)&route + shared, at, sizeof route - shared);
        at += sizeof route - shared;
        contact->routes[i] = route;
    }
    return at == end;
}

static ucs_status_t report_damage(void)
{
    return fr_fail(UCS_ERR_INVALID_ADDR, "a worker's address is damaged or cut short");
}

static ucs_status_t read_header(const void *address, fr_address_header *header)
{
    if (!address)
        return fr_fail(UCS_ERR_INVALID_PARAM, "a worker's address is a null pointer");
    memcpy(&header->magic, address, sizeof header->magic);
    if (header->magic != FR_ADDRESS_MAGIC)
        return fr_fail(UCS_ERR_INVALID_ADDR,
                       "a worker's address is damaged, or comes from UCX or another release; "
                       "both ends must run the same release of Ferrule");
    memcpy(header, address, sizeof *header);
    if (header->header_check != check_header(header))
        return report_damage();
    if (header->version != FR_WIRE_VERSION)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "a worker's address is for Ferrule's wire version %u, and this process "
                       "speaks %u; run the same release at both ends",
                       header->version, FR_WIRE_VERSION);
    bool fits = header->body_length >= sizeof(fr_contact) && header->body_length <= BODY_ROOM;
    return fits ? UCS_OK : report_damage();
}

ucs_status_t fr_address_unpack(const void *address, fr_contact **contact_p)
{
    fr_address_header header;
    ucs_status_t status = read_header(address, &header);
    if (status != UCS_OK)
        return status;
    const unsigned char *body = (const unsigned char *)address + sizeof header;
    fr_contact fixed;
    memcpy(&fixed, body, sizeof fixed);
    if (header.body_check != check_body(body, &header) || fixed.route_count > FR_MAX_ROUTES)
        return report_damage();

    fr_contact *contact = malloc(sizeof fixed + fixed.route_count * sizeof(fr_route));
    if (!contact)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's address");
    *contact = fixed;
    if (!unpack_routes(body + sizeof fixed, body + header.body_length, contact)) {
        free(contact);
        return report_damage();
    }
    *contact_p = contact;
    return UCS_OK;
}
