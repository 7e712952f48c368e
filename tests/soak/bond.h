/*
 * The traffic between two members. It goes in rounds, whose plan both derive from the seed, so
 * each knows every byte that is due. A bond ends only when the library reports the peer's death.
 */
#ifndef SOAK_BOND_H
#define SOAK_BOND_H

#include <ucp/api/ucp.h>

#include "soak.h"

typedef struct {
    member_id id;
    ucp_context_h context;
    ucp_worker_h worker;
} member;

void bonds_init(const member *self);

/* Who the bond with this slot is with, or zero. */
member_id bond_peer(unsigned slot_index);

/* `params` says how to reach the peer, which may be dead already. */
void bond_begin(member_id peer, ucp_ep_params_t params);

/* Starts rounds and clears up after deaths. Returns whether there was anything to do. */
bool bonds_advance(void);

/* Receives the tagged messages that dead peers have left. There must be no bond. */
void bonds_discard_leftovers(void);

#endif
