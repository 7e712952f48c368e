/* IP addresses: the engine keeps them as fr_route, and the kernel takes them as fr_sockaddr. */
#ifndef FR_TRANSPORT_ROUTE_H
#define FR_TRANSPORT_ROUTE_H

#include <netinet/in.h>

#include "transport/greeting.h"

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} fr_sockaddr;

#define FR_ROUTE_TEXT 56

/* Returns false unless the address is IPv4 or IPv6. */
bool fr_route_from(fr_route *route, const struct sockaddr *address);
fr_sockaddr fr_route_sockaddr(const fr_route *route);
socklen_t fr_sockaddr_length(const fr_sockaddr *address);

/* A socket's own address, or its peer's. All zeros if it has none. */
fr_route fr_route_of_socket(int fd, bool peer);

int fr_route_family(const fr_route *route);
bool fr_route_is_loopback(const fr_route *route);
bool fr_route_same_ip(const fr_route *a, const fr_route *b);

/* Writes "10.0.0.1:80" or "[::1]:80", leaving out a port of zero, and returns `text`. */
const char *fr_route_text(const fr_route *route, char text[FR_ROUTE_TEXT]);

#endif
