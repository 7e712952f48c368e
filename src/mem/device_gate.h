/*
 * What keeps a peer's device from copying to or from a region after that has been unmapped.
 *
 * A context that has given out a key to device memory has one such gate, in memory that its peers
 * map. It lists the regions that are open, so checking a key takes no system call and no permission
 * to trace the owner. Each peer has a seat there with two counts: the copies that it has started,
 * and those that have finished. Its device writes the second, so unmapping waits only for the
 * device, and not for the peer's program.
 *
 * A seat is held by a lock on one byte of the gate's file, which the kernel releases if its holder
 * dies. Unlike a robust mutex, that is not tied to a thread.
 */
#ifndef FR_MEM_DEVICE_GATE_H
#define FR_MEM_DEVICE_GATE_H

#include "mem/memory_ops.h"

typedef struct fr_device_gate fr_device_gate;

/* An access, or all that a region allows. */
typedef struct {
    uint64_t address, length;
    unsigned prot;
} fr_device_access;

/* The owner */

/* Null on failure. The caller keeps `*memfd` open, for peers to borrow and for the calls below. */
fr_device_gate *fr_device_gate_create(int *memfd);
void fr_device_gate_destroy(fr_device_gate *gate, int memfd);

/* Lists a region, and sets `name->gate`. That stays zero if there is no room. */
void fr_device_gate_open(fr_device_gate *gate, fr_region_name *name, fr_device_access allowed);

/* Takes a region off the list, and waits for the copies that had started by then. */
void fr_device_gate_close(fr_device_gate *gate, int memfd, const fr_region_name *name);

/* A peer */

/* All zeros until it has been taken. */
typedef struct {
    fr_device_gate *gate;
    uint64_t identity;
    _Atomic uint32_t *started; /* these two are in the gate */
    fr_signal *finished;
    uint32_t count; /* our own copy of `started` */
    int lock_fd;
} fr_seat;

/* Maps the gate with this identity, and takes a seat. Keeps no hold on `memfd`. Sets errno. */
bool fr_seat_take(fr_seat *seat, int memfd, uint64_t identity);

/* Its copies must have finished. */
void fr_seat_leave(fr_seat *seat);

bool fr_seat_allows(const fr_seat *seat, const fr_region_name *name, fr_device_access access);
bool fr_seat_is_open(const fr_seat *seat, const fr_region_name *name);

/*
 * Counts a copy, if the access is allowed. The region then stays mapped until `finished` has
 * reached the new `count`, or is halted.
 */
bool fr_seat_start(fr_seat *seat, const fr_region_name *name, fr_device_access access);

/* Whether the copy that brought `count` to this number has finished. */
bool fr_seat_has_finished(const fr_seat *seat, uint32_t number);

/* For when the device is known to have stopped, and has not said so itself. */
void fr_seat_finish_all(fr_seat *seat);

#endif
