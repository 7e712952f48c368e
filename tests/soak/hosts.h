/*
 * Two hosts, as network namespaces joined by two links, and the harm that can be done to them.
 * Without hosts_create() there is one host, which has only loopback.
 */
#ifndef SOAK_HOSTS_H
#define SOAK_HOSTS_H

#include <netinet/in.h>

#include "soak.h"

enum {
    HOSTS = 2,
    LINKS = 2,
};

/* Exits with ctest's code for a skip if the machine does not allow what is needed. */
void hosts_create(void);
bool hosts_exist(void);

/* Moves this process to the member's host. */
void hosts_enter(member_id id);

/* An address at which the others can call the member. */
struct in_addr hosts_address_of(member_id id);

/*
 * Aborts the host's connections over one link, or all of them if `link` is LINKS. Their other ends
 * get TCP's reset. Returns how many sockets there were.
 */
unsigned hosts_reset(unsigned host, unsigned link);

/* The host sees its interface go down, and the other loses its carrier. */
void hosts_take_down(unsigned host, unsigned link);

/* Packets vanish, and neither host is told. */
void hosts_silence(unsigned link);

/* Undoes the last two. */
void hosts_mend(void);

#endif
