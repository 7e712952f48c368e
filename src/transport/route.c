#include "transport/route.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

static const uint8_t v4_prefix[12] = {[10] = 0xff, [11] = 0xff};

bool fr_route_from(fr_route *route, const struct sockaddr *address)
{
    fr_sockaddr copy;
    if (address && address->sa_family == AF_INET) {
        memcpy(&copy, address, sizeof copy.v4);
        memcpy(route->ip, v4_prefix, sizeof v4_prefix);
        memcpy(route->ip + sizeof v4_prefix, &copy.v4.sin_addr, sizeof copy.v4.sin_addr);
        route->port = ntohs(copy.v4.sin_port);
        return true;
    }
    if (address && address->sa_family == AF_INET6) {
        memcpy(&copy, address, sizeof copy.v6);
        memcpy(route->ip, &copy.v6.sin6_addr, sizeof route->ip);
        route->port = ntohs(copy.v6.sin6_port);
        return true;
    }
    return false;
}

fr_sockaddr fr_route_sockaddr(const fr_route *route)
{
    fr_sockaddr address = {.v6 = {.sin6_family = (sa_family_t)fr_route_family(route)}};
    if (address.any.sa_family == AF_INET) {
        memcpy(&address.v4.sin_addr, route->ip + sizeof v4_prefix, sizeof address.v4.sin_addr);
        address.v4.sin_port = htons(route->port);
    } else {
        memcpy(&address.v6.sin6_addr, route->ip, sizeof route->ip);
        address.v6.sin6_port = htons(route->port);
    }
    return address;
}

socklen_t fr_sockaddr_length(const fr_sockaddr *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

/* Unlike getpeername(), SO_PEERNAME answers after a reset too. It wants the exact length. */
fr_route fr_route_of_socket(int fd, bool peer)
{
    fr_route route = {0};
    fr_sockaddr address = {.v6 = {0}};
    socklen_t length = sizeof address;
    if (getsockname(fd, &address.any, &length) == 0 &&
        (!peer || getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &address.any, &length) == 0))
        fr_route_from(&route, &address.any);
    return route;
}

int fr_route_family(const fr_route *route)
{
    return memcmp(route->ip, v4_prefix, sizeof v4_prefix) == 0 ? AF_INET : AF_INET6;
}

bool fr_route_is_loopback(const fr_route *route)
{
    if (fr_route_family(route) == AF_INET)
        return route->ip[sizeof v4_prefix] == IN_LOOPBACKNET;
    return memcmp(route->ip, &in6addr_loopback, sizeof route->ip) == 0;
}

bool fr_route_same_ip(const fr_route *a, const fr_route *b)
{
    return memcmp(a->ip, b->ip, sizeof a->ip) == 0;
}

const char *fr_route_text(const fr_route *route, char text[FR_ROUTE_TEXT])
{
    char ip[INET6_ADDRSTRLEN];
    bool v4 = fr_route_family(route) == AF_INET;
    inet_ntop(fr_route_family(route), route->ip + (v4 ? sizeof v4_prefix : 0), ip, sizeof ip);
    if (route->port)
        snprintf(text, FR_ROUTE_TEXT, v4 ? "%s:%u" : "[%s]:%u", ip, route->port);
    else
        snprintf(text, FR_ROUTE_TEXT, "%s", ip);
    return text;
}
