/* The side channel: a packet socket between every two roles. */
#include "internal.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum {
    MAX_PACKET = 8192,
    POLLS_PER_LOOK = 16
};

/* The first byte of a packet, which catches roles that have fallen out of step. */
typedef enum {
    PACKET_DATA = 'd',
    PACKET_BARRIER = 'b'
} packet_kind;

static void send_packet(role *me, int rank, packet_kind kind, const void *data, size_t length)
{
    char packet[MAX_PACKET] = {(char)kind};
    check(length < sizeof packet);
    memcpy(packet + 1, data, length);
    if (send(me->sockets[rank], packet, length + 1, MSG_NOSIGNAL) < 0 && !trails[rank].departed)
        fail_test("cannot reach rank %d: %s", rank, strerror(errno));
}

static bool readable(role *me, int rank, int timeout)
{
    struct pollfd descriptor = {.fd = me->sockets[rank], .events = POLLIN};
    return poll(&descriptor, 1, timeout) > 0;
}

bool has_news(role *me, int rank)
{
    return readable(me, rank, 0);
}

static void await_packet(role *me, int rank, bool progressing)
{
    if (progressing) {
        while (!has_news(me, rank)) {
            /* These passes may take in what the other role did after it sent its news. */
            lag(AFTER_LOOKING);
            for (int i = 0; i < POLLS_PER_LOOK; i++)
                progress(me);
        }
        return;
    }
    bool had_turn = give_turn();
    while (!readable(me, rank, -1))
        continue;
    if (had_turn)
        take_turn();
}

/* Returns the length of the data after the first byte, or -1 if the role has departed. */
static ssize_t receive_packet(role *me, int rank, packet_kind kind, char packet[MAX_PACKET])
{
    ssize_t length = recv(me->sockets[rank], packet, MAX_PACKET, 0);
    if (length <= 0 && trails[rank].departed)
        return -1;
    if (length <= 0)
        fail_test("rank %d has gone", rank);
    if (packet[0] != (char)kind)
        fail_test("rank %d is out of step: only one of us is at a barrier", rank);
    lag(AFTER_HEARING);
    return length - 1;
}

void tell(role *me, int rank, const void *data, size_t length)
{
    send_packet(me, rank, PACKET_DATA, data, length);
}

void *hear(role *me, int rank, size_t *length)
{
    char packet[MAX_PACKET];
    await_packet(me, rank, true);
    ssize_t received = receive_packet(me, rank, PACKET_DATA, packet);
    check(received >= 0);
    if (length)
        *length = (size_t)received;
    return memcpy(scratch((size_t)received), packet + 1, (size_t)received);
}

void tell_value(role *me, int rank, uint64_t value)
{
    tell(me, rank, &value, sizeof value);
}

uint64_t hear_value(role *me, int rank)
{
    size_t length;
    const uint64_t *value = hear(me, rank, &length);
    check_equal(length, sizeof *value);
    return *value;
}

bool both_agree(role *me, bool agree)
{
    tell_value(me, me->peer, agree);
    return hear_value(me, me->peer) && agree;
}

void meet(role *me, bool progressing)
{
    for (int rank = 0; rank < me->ranks; rank++)
        if (rank != me->rank)
            send_packet(me, rank, PACKET_BARRIER, "", 0);

    for (int rank = 0; rank < me->ranks; rank++) {
        if (rank == me->rank)
            continue;
        char packet[MAX_PACKET];
        await_packet(me, rank, progressing);
        receive_packet(me, rank, PACKET_BARRIER, packet);
    }
}
