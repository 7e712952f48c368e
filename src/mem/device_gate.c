#include "mem/device_gate.h"

#include <errno.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memfd.h"
#include "base/system.h"
#include "mem/region.h"

/* The pages of the list cost nothing until they are written. */
enum {
    SEATS = 1023,
    ENTRIES = 1 << 16,
};

typedef struct {
    alignas(FR_CACHE_LINE) _Atomic uint32_t started;
    fr_signal finished;
} counts;

typedef struct {
    _Atomic uint64_t token; /* zero unless the rest is valid */
    _Atomic uint64_t address, length, prot;
} entry;

struct fr_device_gate {
    uint64_t identity; /* random */
    counts seats[SEATS];
    entry entries[ENTRIES];
};

/* The lower half of a region's id is small, and no two live regions share it. */
static entry *entry_of(fr_device_gate *gate, const fr_region_name *name)
{
    return (uint32_t)name->id < ENTRIES ? &gate->entries[(uint32_t)name->id] : NULL;
}

static struct flock lock_of(unsigned seat)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = seat, .l_len = 1};
}

/* The counts wrap round. */
static bool is_before(uint32_t count, uint32_t other)
{
    return (int32_t)(count - other) < 0;
}

/* The owner */

fr_device_gate *fr_device_gate_create(int *memfd)
{
    fr_device_gate *gate = fr_memfd_map_new("ferrule-device-gate", sizeof *gate, memfd);
    if (gate)
        gate->identity = fr_random();
    return gate;
}

void fr_device_gate_destroy(fr_device_gate *gate, int memfd)
{
    fr_memfd_unmap(gate, sizeof *gate);
    fr_fd_close(memfd);
}

/* The entry may still be that of a region which another thread is unmapping. */
void fr_device_gate_open(fr_device_gate *gate, fr_region_name *name, fr_device_access allowed)
{
    entry *listed = entry_of(gate, name);
    if (!listed)
        return;
    name->gate = gate->identity;
    if (listed->token == name->token)
        return;
    listed->token = 0;
    listed->address = allowed.address;
    listed->length = allowed.length;
    listed->prot = allowed.prot;
    listed->token = name->token;
}

static bool is_held(int memfd, unsigned seat)
{
    struct flock lock = lock_of(seat);
    return fcntl(memfd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/*
 * We wipe the token and then read `started`; a peer does the reverse. One sees the other. A peer
 * that finds the token gone takes its count back, which is why that is read again each time.
 */
void fr_device_gate_close(fr_device_gate *gate, int memfd, const fr_region_name *name)
{
    entry *listed = entry_of(gate, name);
    if (!listed)
        return;
    atomic_compare_exchange_strong(&listed->token, &(uint64_t){name->token}, 0);
    for (unsigned i = 0; i < SEATS; i++) {
        const counts *seat = &gate->seats[i];
        uint32_t started = seat->started;
        while (is_before(seat->finished.reached, started) &&
               is_before(seat->finished.reached, seat->started) && !seat->finished.halted &&
               is_held(memfd, i))
            nanosleep(&(struct timespec){.tv_nsec = 20 * FR_MICROSECOND}, NULL);
    }
}

/* A peer */

/*
 * A lock belongs to an open file, and lasts while anything refers to that. So the file is opened
 * again for the lock alone: the one that we were given may be the owner's, and a mapping of it
 * would be inherited by a forked child.
 */
static int open_again(int memfd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    return fr_fd_own(open(path, O_RDWR | O_CLOEXEC));
}

/* SEATS if none can be had. */
static unsigned lock_free_seat(int fd)
{
    for (unsigned i = 0; i < SEATS; i++) {
        struct flock lock = lock_of(i);
        if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
            return i;
        if (errno != EAGAIN && errno != EACCES)
            break;
    }
    return SEATS;
}

bool fr_seat_take(fr_seat *seat, int memfd, uint64_t identity)
{
    fr_device_gate *gate =
        fr_memfd_holds(memfd, sizeof *gate) ? fr_memfd_map(memfd, NULL, sizeof *gate) : NULL;
    if (!gate)
        return false;
    errno = ESTALE;
    int fd = gate->identity == identity ? open_again(memfd) : -1;
    unsigned number = fd >= 0 ? lock_free_seat(fd) : SEATS;
    if (number == SEATS) {
        fr_device_gate_destroy(gate, fd);
        return false;
    }
    counts *mine = &gate->seats[number];
    *seat = (fr_seat){gate, identity, &mine->started, &mine->finished, mine->started, fd};
    fr_seat_finish_all(seat); /* its last holder may have died during a copy */
    return true;
}

void fr_seat_leave(fr_seat *seat)
{
    if (seat->gate)
        fr_device_gate_destroy(seat->gate, seat->lock_fd);
    *seat = (fr_seat){0};
}

bool fr_seat_is_open(const fr_seat *seat, const fr_region_name *name)
{
    const entry *listed = entry_of(seat->gate, name);
    return listed && listed->token == name->token;
}

/* The token is read last, so the rest was not yet another region's. */
bool fr_seat_allows(const fr_seat *seat, const fr_region_name *name, fr_device_access access)
{
    const entry *listed = entry_of(seat->gate, name);
    return listed &&
           fr_range_within(access.address, access.length, listed->address, listed->length) &&
           (listed->prot & access.prot) == access.prot && listed->token == name->token;
}

bool fr_seat_start(fr_seat *seat, const fr_region_name *name, fr_device_access access)
{
    *seat->started = seat->count + 1;
    bool allowed = fr_seat_allows(seat, name, access);
    if (allowed)
        seat->count++;
    else
        *seat->started = seat->count;
    return allowed;
}

bool fr_seat_has_finished(const fr_seat *seat, uint32_t number)
{
    return !is_before(seat->finished->reached, number);
}

void fr_seat_finish_all(fr_seat *seat)
{
    seat->finished->reached = seat->count;
}
