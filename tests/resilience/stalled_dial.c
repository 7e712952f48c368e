/*
 * A process that loses the processor while it connects, as happens on a crowded host.
 *
 * This program supplies connect(), so the stall falls inside the library's call.
 */
#include "messages.h"

#include <sys/syscall.h>
#include <unistd.h>

static bool stall_is_due;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    if (stall_is_due)
        usleep(400000);
    stall_is_due = false;
    return (int)syscall(SYS_connect, fd, address, length);
}

TEST(the_first_send_still_needs_nothing_from_the_peer, .apart = true, .unconnected = true,
     .seconds = 10)
{
    if (me->rank == SENDER) {
        stall_is_due = true;
        me->ep = connect_to(me, RECEIVER);
        send_message(me, SMALL, TAG);
        check(!stall_is_due);
    }
    idle_barrier(me);
    if (me->rank == RECEIVER)
        expect_message(me, SMALL, TAG);
}
