/* The ways between processes on one host: through shared memory, and by the kernel's copy. */
#include "floor.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    LINE = 64,
    RING_SIZE = 256 << 10,
    PIECE = 8 << 10,
    STAMP = sizeof(uint64_t),
    ALIGNED_BEYOND = 1 << 10,
};

/* What one end writes. A cell of the ring is a stamp, which counts cells, and then a piece. */
typedef struct {
    alignas(2 * LINE) _Atomic uint64_t offered;
    alignas(2 * LINE) _Atomic uint64_t taken;
    alignas(4096) char ring[RING_SIZE];
} shared_side;

typedef struct {
    shared_side *mine, *theirs;
    uint64_t sent, received, room;
    size_t cell_size, cells, write_at, read_at;
    struct remote {
        pid_t pid;
        int memfd;
        floor_buffers buffers;
    } peer;
} channel;

/* A long piece starts on a line: some processors copy very slowly to just past such a boundary. */
static inline size_t piece_offset(const floor_buffers *buffers)
{
    return buffers->size > ALIGNED_BEYOND ? LINE : STAMP;
}

static channel open_channel(const bench_end *end, floor_buffers buffers)
{
    const size_t size = 2 * sizeof(shared_side);
    struct remote self = {getpid(), memfd_create("floor", 0), buffers};
    bench_require(self.memfd >= 0 && ftruncate(self.memfd, (off_t)size) == 0, "create memory");
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    struct remote *swapped = perf_control_swap(end->control, &self, sizeof self);
    struct remote peer = *swapped, *owner = end->is_client ? &self : &peer;
    free(swapped);

    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)owner->pid, owner->memfd);
    int fd = open(path, O_RDWR);
    shared_side *sides = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    bench_require(sides != MAP_FAILED, "map shared memory");
    bench_meet(end, NULL);
    close(fd);
    close(self.memfd);

    size_t piece = buffers.size < PIECE ? buffers.size : PIECE;
    size_t cell_size = (piece_offset(&buffers) + piece + LINE - 1) & -LINE;
    return (channel){.mine = &sides[end->is_client],
                     .theirs = &sides[!end->is_client],
                     .cell_size = cell_size,
                     .cells = RING_SIZE / cell_size,
                     .peer = peer};
}

static void close_channel(const channel *self)
{
    munmap(self->mine < self->theirs ? self->mine : self->theirs, 2 * sizeof(shared_side));
}

static inline void await(const _Atomic uint64_t *counter, uint64_t value)
{
    while (atomic_load_explicit(counter, memory_order_acquire) < value)
        continue;
}

static inline void advance(_Atomic uint64_t *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_release);
}

static inline char *next_cell(const channel *self, char *ring, size_t *index)
{
    char *cell = ring + *index * self->cell_size;
    *index = *index + 1 == self->cells ? 0 : *index + 1;
    return cell;
}

static inline void copy_piece(char *to, const char *from, size_t left)
{
    if (left == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else
        memmove(to, from, left < PIECE ? left : PIECE); /* gcc would inline a slow memcpy */
}

static inline void write_ring(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    for (size_t done = 0; done < buffers->size; done += PIECE) {
        while (self->sent == self->room)
            self->room = self->theirs->taken + self->cells;
        char *cell = next_cell(self, self->mine->ring, &self->write_at);
        copy_piece(cell + piece_offset(buffers), buffers->out + done, buffers->size - done);
        advance((_Atomic uint64_t *)cell, ++self->sent);
    }
}

static inline void read_ring(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    for (size_t done = 0; done < buffers->size; done += PIECE) {
        char *cell = next_cell(self, self->theirs->ring, &self->read_at);
        await((_Atomic uint64_t *)cell, ++self->received);
        copy_piece(buffers->in + done, cell + piece_offset(buffers), buffers->size - done);
        if (self->received % 4 == 0)
            advance(&self->mine->taken, self->received);
    }
}

/* floor-ring: two copies, pipelined through a ring. */
void bench_floor_ring(const bench_end *end)
{
    floor_buffers buffers = floor_open(end);
    channel self = open_channel(end, buffers);
    floor_measure(end, buffers, write_ring, read_ring, &self);
    close_channel(&self);
}

/* Both ends use the first cell of one ring, and the stamp counts the turns. */
static char *common_cell(const channel *self)
{
    return (self->mine < self->theirs ? self->mine : self->theirs)->ring;
}

static inline void write_cell(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    copy_piece(common_cell(self) + piece_offset(buffers), buffers->out, buffers->size);
    advance((_Atomic uint64_t *)common_cell(self), ++self->sent);
}

static inline void read_cell(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    await((_Atomic uint64_t *)common_cell(self), ++self->sent);
    copy_piece(buffers->in, common_cell(self) + piece_offset(buffers), buffers->size);
}

/* floor-cell: two copies through one place, which only ends that take turns can share. */
void bench_floor_cell(const bench_end *end)
{
    floor_buffers buffers = floor_open(end);
    if (buffers.size > PIECE || !bench_word_is(end, 1, "bounce"))
        perf_fail("floor-cell can only bounce, and at most %d bytes", PIECE);
    channel self = open_channel(end, buffers);
    floor_measure(end, buffers, write_cell, read_cell, &self);
    close_channel(&self);
}

/* Each end says that its buffer is ready, copies its half, and waits for the other's. */
static void copy_half(channel *self, char *here, char *there, size_t length, bool writes)
{
    advance(&self->mine->offered, ++self->sent);
    await(&self->theirs->offered, self->sent);
    struct iovec local = {here, length}, remote = {there, length};
    bench_require((writes ? process_vm_writev : process_vm_readv)(self->peer.pid, &local, 1,
                                                                  &remote, 1, 0) == (ssize_t)length,
                  "copy between processes");
    advance(&self->mine->taken, self->sent);
    await(&self->theirs->taken, self->sent);
}

static void write_half(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    size_t half = buffers->size / 2;
    copy_half(self, buffers->out + half, self->peer.buffers.in + half, buffers->size - half, true);
}

static void read_half(void *state, const floor_buffers *buffers)
{
    channel *self = state;
    copy_half(self, buffers->in, self->peer.buffers.out, buffers->size / 2, false);
}

/* floor-halves: one copy by the kernel, of which each end makes half. */
void bench_floor_halves(const bench_end *end)
{
    floor_buffers buffers = floor_open(end);
    channel self = open_channel(end, buffers);
    floor_measure(end, buffers, write_half, read_half, &self);
    close_channel(&self);
}
