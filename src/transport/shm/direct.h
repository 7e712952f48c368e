/*
 * Cross-process copies: transfers by process_vm_readv() and process_vm_writev(), where the kernel
 * allows them. Within one worker they are plain copies.
 *
 * The copy of a long message is shared. The receiver reads chunks from the front, and the sender,
 * if it is making progress, writes others from the back: so the lines of a buffer that is used
 * again stay in the same caches. Each claims its chunks from one counter in the segment.
 */
#ifndef FR_TRANSPORT_SHM_DIRECT_H
#define FR_TRANSPORT_SHM_DIRECT_H

#include <sys/uio.h>

#include "transport/link.h"

/* Why the kernel would refuse copies between this user's unrelated processes, or null. */
const char *fr_direct_obstacle(void);

/* The link's operations of the same names. The first three serve a link to oneself too. */
fr_transfer_result fr_direct_get(fr_link *link, fr_transfer *transfer);
bool fr_direct_can_get(fr_link *link);
void fr_direct_withdraw(fr_link *link);
fr_transfer_result fr_direct_put(fr_link *link, fr_transfer *transfer);
bool fr_direct_is_copying(fr_link *link);
uint32_t fr_direct_share(fr_link *link, size_t length);
bool fr_direct_peer_lags(fr_link *link);

/* Several puts to one region in one call, in order. Sets `*made` to how many were made whole. */
fr_transfer_result fr_direct_put_many(fr_link *link, const struct iovec *from,
                                      const struct iovec *to, unsigned count, const fr_guard *guard,
                                      unsigned *made);

#endif
