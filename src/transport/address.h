/*
 * A worker's address as applications carry it: flat, self-delimiting, and checked on arrival.
 *
 * After the header comes an fr_contact without its routes. Each route is then one byte saying how
 * much it shares with the one before, and the rest of it: a host with hundreds of interfaces must
 * still fit.
 */
#ifndef FR_TRANSPORT_ADDRESS_H
#define FR_TRANSPORT_ADDRESS_H

#include <ucp/api/ucp.h>

#include "transport/greeting.h"

/* MPICH refuses a longer address, and copies this much from a shorter one. */
#define FR_ADDRESS_ROOM 4096

#define FR_ADDRESS_MAGIC UINT32_C(0x4c524600) /* "\0FRL" */

/*
 * UCX aborts on an address whose first byte names no format of its own. It reads a zero, any eight
 * bytes and 0xff as a worker without devices, and returns an error; so this header begins that way.
 *
 * The length has a check of its own, so that a garbled one is never followed.
 */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t body_length;
    uint32_t all_ones;
    uint32_t header_check;
    uint32_t body_check;
} fr_address_header;

/* Writes at most FR_ADDRESS_ROOM bytes, leaving out the last routes if it must, and counts them. */
size_t fr_address_pack(const fr_contact *contact, fr_address_header *address);

/* Computes both checksums. */
void fr_address_seal(fr_address_header *address);

/* `address` may have any alignment. The caller frees the contact. Failures are logged. */
ucs_status_t fr_address_unpack(const void *address, fr_contact **contact_p);

#endif
