#include "transport/shm/delegate.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/copy.h"
#include "transport/shm/shm.h"

#define LOG_SIZE (64 * FR_KIB)

/* A target that has read a frame at most this old is taken to be making progress. */
#define RECENT FR_MILLISECOND

/* How long the target has: a few times what taking the puts back would cost. */
#define PATIENCE (5 * FR_MICROSECOND)
#define PATIENCE_PER_PUT (FR_MICROSECOND / 4)

/* A target that is in the middle of a put for this long has been stopped. */
#define STOPPED FR_SECOND

#define PUTS_PER_CALL 128

/* Who is making a put, in the high half of a segment's `next_put`. */
typedef enum {
    NOBODY,
    TARGET,
    INITIATOR,
} holder;

typedef struct {
    fr_guard guard;
    uint64_t address;
    size_t length;
    char data[];
} entry;

static uint64_t put_state(uint32_t number, holder who)
{
    return (uint64_t)who << 32 | number;
}

static size_t entry_size(size_t length)
{
    return sizeof(entry) + fr_align_up(length, alignof(entry));
}

/* Keeping the log */

static bool target_has_read(fr_shm_link *shm)
{
    return fr_ring_read_to(&shm->ring.writer) >= shm->delegation.written_to;
}

static void forget_before(fr_delegation *puts, uint32_t number)
{
    if (number - puts->first > puts->next - puts->first)
        return; /* the peer has written nonsense */
    for (; puts->first != number; puts->first++)
        puts->start += entry_size(((entry *)(puts->log + puts->start))->length);
    fr_assert(puts->start <= puts->end);
}

/* A worker keeps one log for the next link that needs it, so idle peers cost nothing. */
static bool open_log(fr_shm_link *shm)
{
    fr_delegation *puts = &shm->delegation;
    if (!puts->log) {
        puts->log = shm->shm->spare_log ? shm->shm->spare_log : malloc(LOG_SIZE);
        shm->shm->spare_log = NULL;
    }
    puts->start = puts->end = 0;
    puts->due = puts->stuck_since = 0;
    return puts->log;
}

static void close_log(fr_shm_link *shm)
{
    free(shm->shm->spare_log);
    shm->shm->spare_log = shm->delegation.log;
    shm->delegation.log = NULL;
}

static bool make_room(fr_shm_link *shm, size_t length)
{
    fr_delegation *puts = &shm->delegation;
    forget_before(puts, (uint32_t)shm->ring.theirs->next_put);
    memmove(puts->log, puts->log + puts->start, puts->end - puts->start);
    puts->end -= puts->start;
    puts->start = 0;
    return puts->end + entry_size(length) <= LOG_SIZE / 2;
}

/* Only if the target has read the last put, and lately. Otherwise a bare head goes, as a probe. */
static bool is_worthwhile(fr_shm_link *shm, void *head, size_t head_length, size_t length)
{
    fr_delegation *puts = &shm->delegation;
    if (fr_likely(puts->first != puts->next))
        return puts->end + entry_size(length) <= LOG_SIZE || make_room(shm, length);
    if (!target_has_read(shm))
        return false;
    uint64_t now = fr_now(), age = now - puts->written_at;
    puts->written_at = now;
    if (age <= RECENT)
        return open_log(shm);
    if (fr_ring_link_send(&shm->ring.link, head, head_length, NULL, 0))
        puts->written_to = shm->ring.writer.position;
    return false;
}

bool fr_delegate_put(fr_link *link, const fr_transfer *put, void *head, size_t head_length,
                     uint32_t *number)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    fr_delegation *puts = &shm->delegation;
    *number = puts->next;
    if (shm->ring.peer_sleeps || !is_worthwhile(shm, head, head_length, put->length) ||
        !fr_ring_link_send(link, head, head_length, put->data, put->length))
        return false;
    fr_assert(put->length <= FR_LONGEST_DELEGATED);
    fr_assert(puts->end + entry_size(put->length) <= LOG_SIZE);
    entry *copy = (entry *)(puts->log + puts->end);
    *copy = (entry){put->rkey->guard, put->address, put->length};
    fr_copy(copy->data, put->data, put->length);
    puts->end += entry_size(put->length);
    puts->next++;
    puts->written_to = shm->ring.writer.position;
    return true;
}

/* Taking puts back */

/* Makes the oldest puts that share a key, in one call. Returns false if the kernel refuses one. */
static bool write_some(fr_shm_link *shm, bool *refused)
{
    fr_delegation *puts = &shm->delegation;
    const fr_guard *guard = &((entry *)(puts->log + puts->start))->guard;
    struct iovec here[PUTS_PER_CALL], there[PUTS_PER_CALL];
    unsigned count = 0, made;
    for (size_t at = puts->start; at < puts->end && count < PUTS_PER_CALL; count++) {
        entry *put = (entry *)(puts->log + at);
        if (put->guard.value != guard->value)
            break;
        here[count] = (struct iovec){put->data, put->length};
        there[count] = (struct iovec){(void *)put->address, put->length};
        at += entry_size(put->length);
    }
    fr_link *link = &shm->ring.link;
    const fr_transfer_list list = {here, there, count, false};
    if (fr_direct_copy_list(link, &list, guard, &made) == FR_TRANSFER_STALE) {
        *refused = true;
        made = count;
    }
    forget_before(puts, puts->first + made);
    return made == count;
}

/* Returns false if the target is in the middle of a put. */
static bool take_back(fr_shm_link *shm, bool *refused)
{
    fr_delegation *puts = &shm->delegation;
    _Atomic uint64_t *word = &shm->ring.theirs->next_put;
    forget_before(puts, (uint32_t)*word);
    if (puts->first == puts->next)
        return true;
    if (!atomic_compare_exchange_strong(word, &(uint64_t){put_state(puts->first, NOBODY)},
                                        put_state(puts->first, INITIATOR)))
        return false;
    while (puts->first != puts->next && write_some(shm, refused))
        continue;
    *word = put_state(puts->first, NOBODY);
    return true;
}

static void take_back_all(fr_shm_link *shm, bool *refused)
{
    fr_delegation *puts = &shm->delegation;
    while (!take_back(shm, refused)) {
        if (!puts->stuck_since || puts->stuck_at != puts->first) {
            puts->stuck_at = puts->first;
            puts->stuck_since = fr_now();
        }
        uint64_t waited = fr_now() - puts->stuck_since;
        if (waited < PATIENCE)
            continue;
        if (waited > STOPPED || fr_shm_peer_has_gone(&shm->ring.link))
            break;
        sched_yield();
    }
}

/* Leaves `next_put` alone until the puts are due: each load takes its line from the target. */
static bool is_overdue(fr_shm_link *shm)
{
    fr_delegation *puts = &shm->delegation;
    uint64_t now = fr_now();
    if (puts->due && now < puts->due)
        return false;
    if (puts->due) {
        forget_before(puts, (uint32_t)shm->ring.theirs->next_put);
        if ((int32_t)(puts->due_up_to - puts->first) > 0)
            return true;
    }
    puts->due_up_to = puts->next;
    puts->due = now + PATIENCE + (puts->next - puts->first) * PATIENCE_PER_PUT;
    return false;
}

uint32_t fr_delegate_collect(fr_link *link, bool all, bool *refused)
{
    fr_shm_link *shm = (fr_shm_link *)link;
    fr_delegation *puts = &shm->delegation;
    if (all)
        take_back_all(shm, refused);
    else if (target_has_read(shm) || is_overdue(shm))
        take_back(shm, refused);
    if (puts->collected != puts->first) {
        uint32_t refusals = shm->ring.theirs->refused_puts;
        *refused |= refusals != puts->refusals;
        puts->refusals = refusals;
        puts->collected = puts->first;
    }
    if (puts->next == puts->first)
        close_log(shm);
    return puts->next - puts->first;
}

/* The target */

fr_claim fr_delegate_claim(fr_link *link, uint32_t number)
{
    fr_ring_link *ring = (fr_ring_link *)link;
    uint64_t found = put_state(number, NOBODY);
    if (fr_likely(atomic_compare_exchange_strong(&ring->mine->next_put, &found,
                                                 put_state(number, TARGET))))
        return FR_CLAIM_MINE;
    if ((int32_t)((uint32_t)found - number) > 0)
        return FR_CLAIM_MADE;
    if (found != put_state(number, INITIATOR))
        return FR_CLAIM_INVALID;
    return ring->hung_up ? FR_CLAIM_MINE : FR_CLAIM_WAIT;
}

void fr_delegate_finish(fr_link *link, uint32_t number, bool refused)
{
    fr_segment_side *mine = ((fr_ring_link *)link)->mine;
    if (fr_unlikely(refused))
        mine->refused_puts++;
    /* Release: whoever sees the next number also sees the data, and the refusal. */
    atomic_store_explicit(&mine->next_put, put_state(number + 1, NOBODY), memory_order_release);
}
