/* A worker's address as applications carry it: flat, self-delimiting, and checked on arrival. */
#ifndef FR_CORE_ADDRESS_H
#define FR_CORE_ADDRESS_H

#include <ucp/api/ucp.h>

#include "transport/site.h"

/* The result is one block from malloc, since some clients free their own copy through us. */
ucs_status_t fr_address_pack(const fr_site *site, bool network_only, ucp_address_t **address_p,
                             size_t *length_p);

/* The caller frees the contact. Failures are logged. */
ucs_status_t fr_address_unpack(const ucp_address_t *address, fr_contact **contact_p);

#endif
