/*
 * Several processes exchange verified traffic while a supervisor kills, stops and replaces them.
 *
 * Each of the SLOTS holds one member at a time, named by a number that is never used again. Every
 * two members form a bond. The member in slot 0 is never killed, and is watched for leaks.
 * The members may be spread over two hosts, whose connections are reset and whose links come and
 * go.
 *
 *   supervisor.c  the kills, stops and faults, and the checks for stalls and leaks
 *   hosts.c       the two hosts and their links
 *   member.c      one process: its worker, its listener, and who it bonds with
 *   bond.c        the traffic between two members
 */
#ifndef SOAK_SOAK_H
#define SOAK_SOAK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SLOTS = 4,
    SURVIVOR = 0,
    ADDRESS_ROOM = 4096,
};

/* A member's number is its slot, plus a multiple of SLOTS. Zero is nobody. */
typedef uint32_t member_id;

typedef struct {
    _Atomic member_id ready;  /* whose address this is; zero while it changes */
    _Atomic member_id doomed; /* this member of the slot, and those before it, may be dead */
    char address[ADDRESS_ROOM];
    _Atomic uint64_t rounds[SLOTS]; /* with each slot: the peer in the high half, then a count */
    int doorbell;                   /* an eventfd that tells the member to look at the board */
} slot;

typedef struct {
    long descriptors, blocks, bytes, mapped_bytes;
} footprint;

typedef enum {
    ORDER_NONE,
    ORDER_MEASURE, /* once all bonds have ended; answered by going back to ORDER_NONE */
    ORDER_EXIT,
} order;

/* In memory that all the processes share. */
typedef struct {
    uint64_t seed;
    slot slots[SLOTS];
    _Atomic order order; /* for the survivor */
    footprint footprint;
    _Atomic uint64_t transfers, bytes, shm_bonds, tcp_bonds;
} noticeboard;

extern noticeboard *notices;

/* The same for all who ask with the same arguments. */
uint64_t draw(uint64_t first, uint64_t second);

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition) \
    ((condition) ? (void)0 : die("%s:%d: %s is false", __FILE__, __LINE__, #condition))

_Noreturn void run_member(member_id id);

#endif
