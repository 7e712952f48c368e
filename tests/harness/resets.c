#include "resets.h"

#include "internal.h"
#include "server.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 128,
    OPEN_STATES = 1 << TCP_ESTABLISHED | 1 << TCP_SYN_SENT | 1 << TCP_SYN_RECV
};

typedef union {
    struct nlmsghdr head;
    char bytes[32 * KIB];
} reply;

/* Returns the socket on which the kernel answers, or -1. */
static int ask_kernel(uint16_t type, uint16_t flags, int family, struct inet_diag_sockid id)
{
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags},
        {.sdiag_family = (uint8_t)family,
         .sdiag_protocol = IPPROTO_TCP,
         .idiag_states = OPEN_STATES,
         .id = id},
    };
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel >= 0)
        check(write(kernel, &request, sizeof request) == sizeof request);
    return kernel;
}

static bool destroy(int family, struct inet_diag_sockid id)
{
    int kernel = network_is_private ? ask_kernel(SOCK_DESTROY, NLM_F_ACK, family, id) : -1;
    if (kernel < 0)
        return false;
    struct {
        struct nlmsghdr head;
        struct nlmsgerr body;
    } answer;
    bool done = read(kernel, &answer, sizeof answer) == sizeof answer && answer.body.error == 0;
    close(kernel);
    return done;
}

static void copy_address(const struct sockaddr_storage *address, uint16_t *port, uint32_t ip[4])
{
    *port = htons(port_of(address));
    if (address->ss_family == AF_INET)
        memcpy(ip, &((const struct sockaddr_in *)address)->sin_addr, sizeof(struct in_addr));
    else
        memcpy(ip, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(struct in6_addr));
}

bool reset_socket(int fd)
{
    struct sockaddr_storage here = {0}, there = {0};
    struct inet_diag_sockid id = {0};
    if (getsockname(fd, (struct sockaddr *)&here, &(socklen_t){sizeof here}) != 0 ||
        getpeername(fd, (struct sockaddr *)&there, &(socklen_t){sizeof there}) != 0 ||
        getsockopt(fd, SOL_SOCKET, SO_COOKIE, id.idiag_cookie, &(socklen_t){8}) != 0)
        return false;
    copy_address(&here, &id.idiag_sport, id.idiag_src);
    copy_address(&there, &id.idiag_dport, id.idiag_dst);
    return destroy(here.ss_family, id);
}

bool can_reset_sockets(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int caller = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    check(bind(listener, any, sizeof address) == 0 && listen(listener, 1) == 0);
    check(getsockname(listener, any, &(socklen_t){sizeof address}) == 0);
    check(connect(caller, any, sizeof address) == 0);
    bool works = reset_socket(caller);
    close(caller);
    close(listener);
    return works;
}

static size_t list_connections(int family, struct inet_diag_msg *found, size_t room)
{
    int kernel = ask_kernel(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, (struct inet_diag_sockid){0});
    check(kernel >= 0);
    for (size_t count = 0;;) {
        reply answer;
        ssize_t left = read(kernel, &answer, sizeof answer);
        check(left > 0);
        for (struct nlmsghdr *at = &answer.head; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left)) {
            if (at->nlmsg_type != SOCK_DIAG_BY_FAMILY) {
                close(kernel);
                return count;
            }
            check(count < room);
            memcpy(&found[count++], NLMSG_DATA(at), sizeof *found);
        }
    }
}

unsigned reset_connections_at(uint16_t port)
{
    /* Listing comes first, or the connections that replace these would be reset too. */
    struct inet_diag_msg found[MAX_CONNECTIONS];
    size_t count = list_connections(AF_INET, found, MAX_CONNECTIONS);
    count += list_connections(AF_INET6, found + count, MAX_CONNECTIONS - count);

    unsigned established = 0;
    for (const struct inet_diag_msg *at = found; at < found + count; at++)
        if (!port || at->id.idiag_sport == htons(port) || at->id.idiag_dport == htons(port))
            established += destroy(at->idiag_family, at->id) && at->idiag_state == TCP_ESTABLISHED;
    return established;
}

unsigned reset_connections(void)
{
    return reset_connections_at(0);
}
