/*
 * Copying straight between the memory of two processes, where the kernel allows it.
 *
 * Every function accepts any link. A large copy is shared: the receiver reads chunks and the
 * sender, if it happens to be making progress, writes others, each claiming from one counter.
 */
#ifndef FR_TRANSPORT_SHM_DIRECT_H
#define FR_TRANSPORT_SHM_DIRECT_H

#include <sys/types.h>
#include <sys/uio.h>

#include "transport/link.h"

/* Whether the peer's memory can be read. Cheap after the first call. */
bool fr_direct_available(fr_link *link);

/* The peer's process as this one knows it, or zero. */
pid_t fr_direct_pid(const fr_link *link);

/* Why the kernel would refuse copies between this user's unrelated processes, or null. */
const char *fr_direct_obstacle(void);

/* A copy as its receiver sees it. All zeros but `length` is one that has not begun. */
typedef struct {
    size_t length;
    uint32_t ticket; /* zero unless the sender has been invited */
    uint32_t chunks; /* that this end has copied */
} fr_direct_copy;

typedef enum {
    FR_COPY_DONE,
    FR_COPY_GOING,   /* a chunk was copied; call again */
    FR_COPY_WAITING, /* for the sender to finish its chunk; call again */
    FR_COPY_FAILED,  /* nobody is writing the buffer, and its content is undefined */
} fr_copy_state;

/* While this holds, the receiver should begin no further copy. */
bool fr_direct_sender_lags(fr_link *link);

/* Gives the copy a ticket to send to the peer, if sharing is worthwhile and possible. */
bool fr_direct_share(fr_link *link, fr_direct_copy *copy);

fr_copy_state fr_direct_pull(fr_link *link, fr_direct_copy *copy, void *to, uint64_t from);

/*
 * The sender's part: writes one chunk. Returns false when there is nothing more to do. The ticket
 * shows that the receiver was alive after `offered_at`.
 */
bool fr_direct_assist(fr_link *link, uint32_t ticket, uint64_t to, const void *from, size_t length,
                      uint64_t offered_at);

/*
 * Takes back every buffer offered to the peer. What it reads from now on it will discard, and it
 * starts no new write; but one may be under way, until fr_direct_peer_writing() says otherwise.
 */
void fr_direct_withdraw(fr_link *link);
bool fr_direct_peer_writing(fr_link *link);

/* A number that the peer keeps at an address for as long as some memory of its may be touched. */
typedef struct {
    uint64_t address;
    uint64_t value;
    uint64_t gate; /* the identity of the peer's gate, and its descriptor there */
    int gate_memfd;
} fr_guard;

/*
 * Keeps the peer from unmapping the guarded memory until fr_direct_leave(), which must follow a
 * success soon, and in the same thread. Fails as the next two do.
 */
ucs_status_t fr_direct_enter(fr_link *link, const fr_guard *guard);
void fr_direct_leave(fr_link *link);

/*
 * One-sided copies. They give UCS_ERR_INVALID_ADDR if the guard has fallen, and
 * UCS_ERR_UNREACHABLE if the kernel will not do it, in which case messages still might.
 */
ucs_status_t fr_direct_get(fr_link *link, void *to, uint64_t from, size_t length,
                           const fr_guard *guard);
ucs_status_t fr_direct_put(fr_link *link, uint64_t to, const void *from, size_t length,
                           const fr_guard *guard);

/* Several puts in one call, in order. Sets `*made` to how many of them were made whole. */
ucs_status_t fr_direct_put_many(fr_link *link, const struct iovec *from, const struct iovec *to,
                                unsigned count, const fr_guard *guard, unsigned *made);

#endif
