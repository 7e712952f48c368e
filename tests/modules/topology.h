/* A made-up host: its /sys, and an interface for each card, which the mock provider then lists. */
#ifndef MODULES_TOPOLOGY_H
#define MODULES_TOPOLOGY_H

#include "harness.h"

typedef struct {
    int node;            /* of three; the role runs on node 0, and 2 is nearer to that than 1 is */
    const char *bridges; /* those between the node's root and the card, each followed by a slash */
    int subnet;          /* negative for no IP address */
    bool down;
} made_up_card;

/* Collective. The cards are named card0 and so on, and all roles share them. */
void make_up_host(role *me, const made_up_card *cards, unsigned count);
#define MAKE_UP_HOST(me, ...) \
    make_up_host(me, (made_up_card[]){__VA_ARGS__}, LENGTH(((made_up_card[]){__VA_ARGS__})))

void make_up_gpu(const char *address, int node, const char *bridges);

/* The number of the card that the worker takes. */
int card_of(ucp_worker_h worker);

/* What `ferrule info` would say of the fabric, as a line "device: usable: detail" for each. */
const char *describe_cards(void);

#endif
