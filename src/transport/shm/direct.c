#include "transport/shm/direct.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/system.h"
#include "transport/shm/shm.h"

#define SHARE_FROM (32 * FR_KIB)
#define LARGEST_CHUNK (512 * FR_KIB)
#define ALIVE_FOR (50 * FR_MICROSECOND) /* how long a sign of the peer's life is trusted */

/* How long the receiver leaves chunks to the sender after its last help; longer if it is behind. */
#define BETWEEN_COPIES (4 * FR_MICROSECOND)
#define STALLED (500 * FR_MICROSECOND)

/* The kernel copies a little under 2 GiB at most in one call. */
#define LARGEST_CALL (1024 * FR_MIB)

static fr_shm_link *as_shm(fr_link *link)
{
    return link->caps.loopback ? NULL : (fr_shm_link *)link;
}

typedef ssize_t copy_call(pid_t, const struct iovec *, unsigned long, const struct iovec *,
                          unsigned long, unsigned long);

static bool copy_across(copy_call *call, pid_t pid, const void *local, uint64_t remote,
                        size_t length)
{
    for (size_t done = 0; done < length;) {
        size_t piece = fr_min(length - done, LARGEST_CALL);
        struct iovec here = {(char *)local + done, piece};
        struct iovec there = {(void *)(remote + done), piece};
        if (call(pid, &here, 1, &there, 1, 0) != (ssize_t)piece)
            return false;
        done += piece;
    }
    return true;
}

/* Reads at most LARGEST_CALL bytes and then the guard, in one call. */
static fr_transfer_result read_guarded(const fr_shm_link *shm, void *to, uint64_t from,
                                       size_t length, const fr_guard *guard)
{
    uint64_t found = 0;
    struct iovec here[] = {{to, length}, {&found, sizeof found}};
    struct iovec there[] = {{(void *)from, length}, {(void *)guard->address, sizeof found}};
    if (process_vm_readv(shm->ring.link.caps.peer_pid, here, 2, there, 2, 0) !=
        (ssize_t)(length + sizeof found))
        return FR_TRANSFER_REFUSED;
    return found == guard->value ? FR_TRANSFER_DONE : FR_TRANSFER_STALE;
}

/*
 * A process id can be reused, but not while the link's socket is open at both ends. This thread may
 * be descheduled for milliseconds between any such check and the copy. So knowing that the peer
 * lived a few microseconds ago is as good as asking the kernel again.
 */
static bool peer_is_alive(fr_shm_link *shm, uint64_t seen_at)
{
    uint64_t now = fr_now();
    if (now - fr_max(seen_at, shm->seen_at) < ALIVE_FOR)
        return true;
    if (fr_shm_peer_has_gone(&shm->ring.link))
        return false;
    shm->seen_at = now;
    return true;
}

static bool allowed_by_settings(const fr_shm_link *link)
{
    return link->ring.link.caps.peer_pid &&
           (link->ring.set->transports->settings->transports & FR_TLS_CMA);
}

bool fr_direct_can_get(fr_link *link)
{
    fr_shm_link *shm = as_shm(link);
    if (!shm)
        return true;
    if (fr_likely(shm->reading != FR_ACCESS_UNKNOWN))
        return shm->reading == FR_ACCESS_ALLOWED;

    /* Finding the proof shows both that the kernel agrees and that the id names the peer. */
    uint64_t address = shm->ring.theirs->proof_address;
    if (!address)
        return false;
    uint64_t found = 0;
    pid_t pid = link->caps.peer_pid;
    bool works = allowed_by_settings(shm) &&
                 copy_across(process_vm_readv, pid, &found, address, sizeof found) &&
                 found == shm->ring.theirs->proof;
    shm->reading = works ? FR_ACCESS_ALLOWED : FR_ACCESS_DENIED;
    return works;
}

const char *fr_direct_obstacle(void)
{
    int here = 1, copy = 0;
    if (!copy_across(process_vm_readv, getpid(), &copy, (uintptr_t)&here, sizeof here))
        return "process_vm_readv is refused, as in containers without CAP_SYS_PTRACE";
    char scope[8];
    if (fr_read_text("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof scope) &&
        scope[0] != '0' && (geteuid() != 0 || scope[0] == '3'))
        return "kernel.yama.ptrace_scope is not 0";
    return NULL;
}

/* We set `helping` and read `withdrawn`; the peer does the reverse. */
bool fr_direct_begin_help(fr_link *link, uint64_t seen_at)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    if (!fr_direct_can_get(link) || !peer_is_alive(shm, seen_at))
        return false;
    shm->ring.mine->helping = true;
    if (!shm->ring.theirs->withdrawn)
        return true;
    fr_direct_end_help(link);
    return false;
}

void fr_direct_end_help(fr_link *link)
{
    atomic_store_explicit(&((fr_ring_link *)link)->mine->helping, false, memory_order_release);
}

/* Shared copies */

/* Halves, unless those would be so long that one side could be left waiting for the other. */
static size_t chunk_size(size_t length)
{
    return fr_min(fr_align_up((length + 1) / 2, 4096), LARGEST_CHUNK);
}

static uint64_t chunk_count(size_t length)
{
    return (length + chunk_size(length) - 1) / chunk_size(length);
}

/* Returns how many chunks were unclaimed, the caller's included; or zero. */
static uint64_t claim_chunk(fr_copy_slot *slot, uint32_t ticket, size_t length)
{
    uint64_t claims = slot->claims;
    while (claims >> 32 == ticket && (uint32_t)claims < chunk_count(length)) {
        if (atomic_compare_exchange_weak(&slot->claims, &claims, claims + 1))
            return chunk_count(length) - (uint32_t)claims;
    }
    return 0;
}

static unsigned slot_bit(uint32_t ticket)
{
    return 1U << ticket % FR_COPY_SLOTS;
}

/* A copy that is still open when the next has begun is waiting for the sender's chunk. */
static bool sender_is_behind(const fr_shm_link *shm, uint32_t ticket)
{
    return (shm->busy_slots & slot_bit(ticket - 1)) && fr_now() - shm->helped_at < STALLED;
}

/*
 * A chunk that the receiver takes over moves its lines to the receiver's cache. If the buffer is
 * used again that slows the sender, so that it loses the next chunk too, and so on for good.
 */
static bool sender_is_coming(const fr_shm_link *shm, uint32_t ticket)
{
    return sender_is_behind(shm, ticket) || fr_now() - shm->helped_at < BETWEEN_COPIES;
}

bool fr_direct_peer_lags(fr_link *link)
{
    const fr_shm_link *shm = (fr_shm_link *)link;
    return sender_is_behind(shm, shm->last_ticket);
}

uint32_t fr_direct_share(fr_link *link, size_t length)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    if (length < SHARE_FROM)
        return 0;
    uint32_t ticket = shm->last_ticket == UINT32_MAX ? 1 : shm->last_ticket + 1;
    shm->last_ticket = ticket;
    if (shm->busy_slots & slot_bit(ticket))
        return 0;

    shm->busy_slots |= slot_bit(ticket);
    fr_copy_slot *slot = &shm->ring.mine->copies[ticket % FR_COPY_SLOTS];
    atomic_store_explicit(&slot->sender_chunks, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->failed, 0, memory_order_relaxed);
    /* The first chunk is ours. Release: pairs with the sender's load in claim_chunk(). */
    atomic_store_explicit(&slot->claims, (uint64_t)ticket << 32 | 1, memory_order_release);
    return ticket;
}

static bool read_chunk(fr_link *link, const fr_transfer *get, size_t offset, size_t size)
{
    size = fr_min(size, get->length - offset);
    char *to = get->data + offset;
    fr_shm_link *shm = as_shm(link);
    if (!shm) {
        fr_copy_long(to, (const char *)get->address + offset, size);
        return true;
    }
    /* One call reads one process, and finding the proof there shows that it was the peer. */
    const fr_segment_side *theirs = shm->ring.theirs;
    const fr_guard proof = {.address = theirs->proof_address, .value = theirs->proof};
    return read_guarded(shm, to, get->address + offset, size, &proof) == FR_TRANSFER_DONE;
}

/* What was read counts only if the sender had not withdrawn its buffer afterwards. */
static fr_transfer_result unless_withdrawn(fr_link *link)
{
    atomic_thread_fence(memory_order_seq_cst); /* pairs with the one in fr_direct_withdraw() */
    return ((fr_ring_link *)link)->theirs->withdrawn ? FR_TRANSFER_REFUSED : FR_TRANSFER_DONE;
}

static fr_transfer_result read_alone(fr_link *link, fr_transfer *get)
{
    size_t passed = get->grant->chunks++ * LARGEST_CHUNK;
    size_t size = fr_min(LARGEST_CHUNK, get->length - passed);
    /* Within a process the target may start inside the source, whose end must then move first. */
    bool backwards = !as_shm(link) && (uintptr_t)get->data - get->address < get->length;
    size_t offset = backwards ? get->length - passed - size : passed;
    if (((fr_ring_link *)link)->theirs->withdrawn || !read_chunk(link, get, offset, size))
        return FR_TRANSFER_REFUSED;
    return passed + size < get->length ? FR_TRANSFER_AGAIN : unless_withdrawn(link);
}

static fr_transfer_result read_shared(fr_link *link, fr_transfer *get)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    fr_grant *grant = get->grant;
    uint32_t ticket = (uint32_t)grant->key;
    fr_copy_slot *slot = &shm->ring.mine->copies[ticket % FR_COPY_SLOTS];
    fr_assert(shm->busy_slots & slot_bit(ticket));
    size_t offset = grant->chunks * chunk_size(get->length);
    bool claimed = !offset || (offset < get->length && !sender_is_coming(shm, ticket) &&
                               claim_chunk(slot, ticket, get->length));
    if (claimed) {
        if (slot->failed || !read_chunk(link, get, offset, chunk_size(get->length)))
            slot->failed = true;
        grant->chunks++;
    }
    /* Pairs with the increment in write_shared(), which follows the sender's write. */
    if (grant->chunks + (uint64_t)slot->sender_chunks < chunk_count(get->length))
        return claimed ? FR_TRANSFER_AGAIN : FR_TRANSFER_WAITING;

    if (grant->chunks < chunk_count(get->length))
        shm->helped_at = fr_now();
    shm->busy_slots &= ~slot_bit(ticket);
    grant->key = grant->chunks = 0;
    return slot->failed ? FR_TRANSFER_AGAIN /* from the start, and alone */
                        : unless_withdrawn(link);
}

/* Writes one chunk. FR_TRANSFER_DONE means only that none is left for this end. */
static fr_transfer_result write_shared(fr_link *link, const fr_transfer *put)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    uint32_t ticket = (uint32_t)put->grant->key;
    size_t length = put->length;
    if (shm->writing == FR_ACCESS_DENIED || !fr_direct_begin_help(link, put->grant->asked_at))
        return FR_TRANSFER_REFUSED;

    fr_copy_slot *slot = &shm->ring.theirs->copies[ticket % FR_COPY_SLOTS];
    uint64_t unclaimed = claim_chunk(slot, ticket, length);
    /* The slot cannot pass to another copy while we hold a claim. */
    uint64_t written = unclaimed ? slot->sender_chunks : 0;
    bool claimed = unclaimed && written < chunk_count(length);
    if (claimed) {
        size_t offset = (chunk_count(length) - 1 - written) * chunk_size(length);
        size_t size = fr_min(chunk_size(length), length - offset);
        if (!copy_across(process_vm_writev, link->caps.peer_pid, put->data + offset,
                         put->address + offset, size)) {
            shm->writing = FR_ACCESS_DENIED;
            slot->failed = true;
        }
        slot->sender_chunks++;
    }
    fr_direct_end_help(link);
    return claimed && unclaimed > 1 ? FR_TRANSFER_AGAIN : FR_TRANSFER_DONE;
}

void fr_direct_withdraw(fr_link *link)
{
    ((fr_ring_link *)link)->mine->withdrawn = true;
    atomic_thread_fence(memory_order_seq_cst);
}

bool fr_direct_is_copying(fr_link *link)
{
    return ((fr_ring_link *)link)->theirs->helping && !fr_shm_peer_has_gone(link);
}

/* One-sided copies */

/*
 * Reading the guard takes a system call, so it stays valid while the gate's epoch is unchanged. It
 * also shows that the process id still names the peer, and that holds only for ALIVE_FOR.
 */
static fr_transfer_result check_guard(fr_shm_link *shm, const fr_guard *guard)
{
    uint64_t epoch = shm->gate->epoch, now = fr_now(); /* both from before the read */
    if (guard->address == shm->valid.address && guard->value == shm->valid.value &&
        epoch == shm->valid.epoch && now - shm->valid.at < ALIVE_FOR)
        return FR_TRANSFER_DONE;
    char nothing = 0;
    fr_transfer_result result = read_guarded(shm, &nothing, 0, 0, guard);
    if (result == FR_TRANSFER_DONE)
        shm->valid = (fr_valid_guard){guard->address, guard->value, epoch, now};
    return result;
}

/* Keeps the peer from unmapping the region, until fr_gate_leave() in the same thread. */
static fr_transfer_result enter_gate(fr_shm_link *shm, const fr_guard *guard)
{
    fr_assert(!shm->ring.link.caps.loopback);
    if (!allowed_by_settings(shm))
        return FR_TRANSFER_REFUSED;
    if (!shm->gate)
        shm->gate = fr_gate_map(shm->ring.link.caps.peer_pid, guard->gate_memfd, guard->gate);
    if (!shm->gate || shm->gate->identity != guard->gate)
        return FR_TRANSFER_REFUSED;
    shm->gate_slot = fr_gate_enter(shm->gate, guard->value, shm->proof);
    fr_transfer_result result = check_guard(shm, guard);
    if (result != FR_TRANSFER_DONE)
        fr_gate_leave(shm->gate_slot);
    return result;
}

static fr_transfer_result access_region(fr_link *link, fr_transfer *access, bool is_get)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    fr_transfer_result result = enter_gate(shm, &access->rkey->guard);
    if (result != FR_TRANSFER_DONE)
        return result;
    if (!copy_across(is_get ? process_vm_readv : process_vm_writev, link->caps.peer_pid,
                     access->data, access->address, access->length))
        result = FR_TRANSFER_REFUSED;
    fr_gate_leave(shm->gate_slot);
    return result;
}

fr_transfer_result fr_direct_get(fr_link *link, fr_transfer *transfer)
{
    if (transfer->rkey)
        return access_region(link, transfer, true);
    return transfer->grant->key ? read_shared(link, transfer) : read_alone(link, transfer);
}

fr_transfer_result fr_direct_put(fr_link *link, fr_transfer *transfer)
{
    if (!transfer->rkey)
        return write_shared(link, transfer);
    fr_transfer_result result = access_region(link, transfer, false);
    transfer->rkey->took_put = result == FR_TRANSFER_DONE;
    return result;
}

unsigned fr_direct_copy(const fr_link *link, const fr_transfer_list *list)
{
    copy_call *call = list->is_get ? process_vm_readv : process_vm_writev;
    ssize_t left = call(link->caps.peer_pid, list->here, list->count, list->there, list->count, 0);
    unsigned made = 0;
    for (; made < list->count && left >= (ssize_t)list->here[made].iov_len; made++)
        left -= (ssize_t)list->here[made].iov_len;
    return made;
}

fr_transfer_result fr_direct_copy_list(fr_link *link, const fr_transfer_list *list,
                                       const fr_guard *guard, unsigned *made)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    *made = 0;
    fr_transfer_result result = enter_gate(shm, guard);
    if (result != FR_TRANSFER_DONE)
        return result;
    *made = fr_direct_copy(link, list);
    fr_gate_leave(shm->gate_slot);
    return *made == list->count ? FR_TRANSFER_DONE : FR_TRANSFER_REFUSED;
}
