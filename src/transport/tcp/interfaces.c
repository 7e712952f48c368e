/*
 * Hearing at once that an interface here has gone down, or lost its carrier. TCP would say nothing,
 * and wait for it to come back. Where netlink is forbidden, the silence shows it a second later.
 */
#include <linux/rtnetlink.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

#define IFF_CARRIER (1 << 16) /* IFF_LOWER_UP, whose header clashes with libc's */

static void note_state(fr_tcp_link *link, const fr_interface *device, bool is_down)
{
    fr_list_each (at, &link->flows) {
        if (fr_interface_same_device(fr_flow_at(at)->interface, device))
            fr_flow_at(at)->interface_down = is_down;
    }
    if (is_down && !link->link.caps.local && fr_tcp_is_suspect(link))
        fr_tcp_suspect(link, "an interface that it used had gone down");
}

static void take_news(fr_tcp *tcp, const struct nlmsghdr *message)
{
    const struct ifinfomsg *state = NLMSG_DATA(message);
    fr_interface device = {0};
    int left = (int)IFLA_PAYLOAD(message);
    for (const struct rtattr *part = IFLA_RTA(state); RTA_OK(part, left);
         part = RTA_NEXT(part, left)) {
        if (part->rta_type == IFLA_IFNAME)
            memcpy(device.name, RTA_DATA(part), fr_min(RTA_PAYLOAD(part), IF_NAMESIZE - 1));
    }
    for (unsigned i = 0; i < FR_KEY_CHAINS; i++) {
        fr_list_each (at, &tcp->by_key[i])
            note_state(fr_container_of(at, fr_tcp_link, key_node), &device,
                       !(state->ifi_flags & IFF_CARRIER));
    }
}

/* The kernel sends each piece of news by itself, and the name comes early in it. */
static void news_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    union {
        struct nlmsghdr header;
        char bytes[512];
    } message;
    ssize_t got;
    while ((got = recv(watch->fd, &message, sizeof message, 0)) > 0) {
        message.header.nlmsg_len = (uint32_t)got;
        if ((size_t)got >= NLMSG_SPACE(sizeof(struct ifinfomsg)) &&
            message.header.nlmsg_type == RTM_NEWLINK)
            take_news(fr_container_of(watch, fr_tcp, interfaces), &message.header);
    }
}

void fr_tcp_watch_interfaces(fr_tcp *tcp)
{
    fr_poller *poller = &tcp->transport.transports->poller;
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
    if (tcp->interfaces.fd >= 0 || !fr_network_has_several_devices(tcp->network))
        return;
    tcp->interfaces = (fr_watch){.fd = fr_socket(AF_NETLINK, SOCK_RAW), .ready = news_ready};
    if (tcp->interfaces.fd < 0 ||
        bind(tcp->interfaces.fd, (const struct sockaddr *)&groups, sizeof groups) != 0 ||
        !fr_poller_watch(poller, &tcp->interfaces, EPOLLIN))
        fr_poller_close(poller, &tcp->interfaces);
}
