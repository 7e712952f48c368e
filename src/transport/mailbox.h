/*
 * Passing a parcel's descriptors to another process of the same user on this host.
 *
 * A device driver's descriptor cannot be borrowed as a memfd is: opening it through /proc gives a
 * fresh one that holds no memory, and pidfd_getfd() needs permission to trace its owner. So it is
 * sent over a Unix socket. A mailbox is such a socket, made for one parcel. It is apart from any
 * link, and so serves peers that are joined by TCP too. Nothing here waits.
 */
#ifndef FR_TRANSPORT_MAILBOX_H
#define FR_TRANSPORT_MAILBOX_H

#include <stdbool.h>

#include "mem/export.h"

typedef struct {
    uint64_t name;
    const char *folder; /* FERRULE_SHM_DIR, for senders in other network namespaces; or empty */
    int fds[2];         /* listening in this network namespace, and in the folder */
} fr_mailbox;

/* Each of these three sets errno when it fails. */
bool fr_mailbox_open(fr_mailbox *mailbox, const char *folder);
bool fr_mailbox_post(uint64_t name, const char *folder, const fr_parcel *parcel);
bool fr_mailbox_collect(fr_mailbox *mailbox, fr_parcel *parcel);

void fr_mailbox_close(fr_mailbox *mailbox);

/* Closes the descriptors of a parcel that has been posted or collected. */
void fr_parcel_close(fr_parcel *parcel);

#endif
