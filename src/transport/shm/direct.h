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
fr_transfer_result fr_direct_copy_list(fr_link *link, const fr_transfer_list *list,
                                       const fr_guard *guard, unsigned *made);

/*
 * Around a copy to or from a buffer that the peer has opened to us, and which it cannot hand back
 * to its application in between. The first returns false if that is not possible or no longer
 * wanted. The peer is known to have been alive after `seen_at`.
 */
bool fr_direct_begin_help(fr_link *link, uint64_t seen_at);
void fr_direct_end_help(fr_link *link);

/* One system call, with no check. Returns how many of the transfers were made whole. */
unsigned fr_direct_copy(const fr_link *link, const fr_transfer_list *list);

/* The link's operations of the same names: offer.c */
bool fr_direct_offer(fr_link *link, uint32_t number, const fr_frame *frame);
fr_offer_state fr_direct_check_offer(fr_link *link, uint32_t number, bool take_back);
void fr_direct_take_offer(fr_link *link, uint32_t number, const fr_transfer_list *list);

#endif
