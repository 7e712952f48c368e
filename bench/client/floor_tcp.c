/* floor-tcp: a plain socket on loopback, and spinning on it. */
#include "floor.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

static int connect_ends(const bench_end *end)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    bench_require(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
                  "create a socket");
    /* Some algorithms pace their packets, even on loopback. This one never does. */
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    if (end->is_client) {
        perf_control_receive(end->control, &address, sizeof address);
        bench_require(connect(fd, (void *)&address, sizeof address) == 0, "connect");
        return fd;
    }
    bench_require(bind(fd, (void *)&address, sizeof address) == 0 && listen(fd, 1) == 0 &&
                      getsockname(fd, (void *)&address, &length) == 0,
                  "listen");
    perf_control_send(end->control, &address, sizeof address);
    int accepted = accept(fd, NULL, NULL);
    bench_require(accepted >= 0, "accept a connection");
    close(fd);
    return accepted;
}

static size_t moved(ssize_t result)
{
    bench_require(result > 0 || (result < 0 && errno == EAGAIN), "use the socket");
    return result > 0 ? (size_t)result : 0;
}

static void send_message(void *fd, const floor_buffers *buffers)
{
    for (size_t done = 0; done < buffers->size;)
        done += moved(send(*(int *)fd, buffers->out + done, buffers->size - done, MSG_DONTWAIT));
}

static void receive_message(void *fd, const floor_buffers *buffers)
{
    for (size_t done = 0; done < buffers->size;)
        done += moved(recv(*(int *)fd, buffers->in + done, buffers->size - done, MSG_DONTWAIT));
}

void bench_floor_tcp(const bench_end *end)
{
    int fd = connect_ends(end);
    floor_measure(end, floor_open(end), send_message, receive_message, &fd);
    close(fd);
}
