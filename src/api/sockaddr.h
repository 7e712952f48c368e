/* Socket addresses as the application gives and takes them. */
#ifndef FR_API_SOCKADDR_H
#define FR_API_SOCKADDR_H

#include "api/call.h"

static inline ucs_status_t fr_sockaddr_import(fr_sockaddr *to, const ucs_sock_addr_t *from)
{
    FR_REQUIRE(from->addr && from->addrlen >= sizeof from->addr->sa_family,
               "a socket address is null or empty");
    *to = (fr_sockaddr){.v6.sin6_family = from->addr->sa_family};
    FR_REQUIRE(to->any.sa_family == AF_INET || to->any.sa_family == AF_INET6,
               "a socket address has family %d, not IPv4 or IPv6", to->any.sa_family);
    FR_REQUIRE(from->addrlen >= fr_sockaddr_length(to), "a socket address is cut short at %u bytes",
               from->addrlen);
    memcpy(to, from->addr, fr_sockaddr_length(to));
    return UCS_OK;
}

static inline void fr_sockaddr_export(struct sockaddr_storage *to, const fr_sockaddr *from)
{
    memset(to, 0, sizeof *to);
    memcpy(to, from, fr_sockaddr_length(from));
}

#endif
