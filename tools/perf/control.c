#include "perf/control.h"

#include "perf/fail.h"
#include "perf/launch.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* Scripts start the server and the client together, so the client gives it a moment. */
    CONNECT_ATTEMPTS = 40,
    CONNECT_PAUSE_US = 50000,
    LARGEST_SWAP = 1 << 20,
    /* Without a socket to wake it, a sleeper looks this often whether its peer has gone. */
    LOOK_INTERVAL_MS = 100,
};

typedef struct {
    char host[NI_MAXHOST], port[NI_MAXSERV];
} socket_name;

__attribute__((noreturn)) static void peer_has_gone(void)
{
    perf_fail("the other end has gone away");
}

static struct addrinfo *resolve(const char *host, unsigned port, bool ipv6, int flags)
{
    char service[16];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_family = ipv6 || (host && strchr(host, ':')) ? AF_INET6 : AF_INET,
                             .ai_socktype = SOCK_STREAM,
                             .ai_flags = flags};
    struct addrinfo *found;
    int error = getaddrinfo(host, service, &hints, &found);
    if (error)
        perf_fail("cannot find the address of %s: %s", host ? host : "this host",
                  gai_strerror(error));
    return found;
}

static void enable(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        perf_fail("cannot create a socket: %s", strerror(errno));
    /* An accepted socket inherits these. */
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    return fd;
}

static socket_name name_of(int fd, bool peer)
{
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t length = sizeof storage;
    socket_name name = {"?", "?"};
    if ((peer ? getpeername(fd, address, &length) : getsockname(fd, address, &length)) == 0)
        getnameinfo(address, length, name.host, sizeof name.host, name.port, sizeof name.port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return name;
}

int perf_control_accept(const char *address, unsigned port, bool ipv6)
{
    struct addrinfo *local = resolve(address, port, ipv6, AI_PASSIVE);
    int listener = open_socket(local);
    if (bind(listener, local->ai_addr, local->ai_addrlen) != 0 || listen(listener, 1) != 0)
        perf_fail("cannot listen on port %u: %s", port, strerror(errno));
    freeaddrinfo(local);

    if (port == 0) {
        socket_name name = name_of(listener, false);
        printf("Listening on port %s\n", name.port);
    }
    puts("Waiting for connection...");
    int control = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (control < 0)
        perf_fail("cannot accept a client: %s", strerror(errno));
    close(listener);

    socket_name client = name_of(control, true);
    printf("Accepted connection from %s:%s\n", client.host, client.port);
    return control;
}

/* Returns a socket, or a negated errno. */
static int connect_to_any(const struct addrinfo *addresses)
{
    int error = EHOSTUNREACH;
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int fd = open_socket(address);
        if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
            return fd;
        error = errno;
        close(fd);
    }
    return -error;
}

int perf_control_connect(const char *host, unsigned port, bool ipv6)
{
    struct addrinfo *addresses = resolve(host, port, ipv6, 0);
    int control = connect_to_any(addresses);
    for (int attempt = 1; control == -ECONNREFUSED && attempt < CONNECT_ATTEMPTS; attempt++) {
        usleep(CONNECT_PAUSE_US);
        control = connect_to_any(addresses);
    }
    freeaddrinfo(addresses);
    if (control < 0)
        perf_fail("cannot connect to %s port %u: %s; is `ferrule perf` running there?", host, port,
                  strerror(-control));
    return control;
}

void perf_control_close(int control)
{
    if (control == PERF_LAUNCHED_CONTROL)
        perf_launch_leave();
    else
        close(control);
}

void perf_control_send(int control, const void *data, size_t size)
{
    if (control == PERF_LAUNCHED_CONTROL) {
        perf_launch_send(data, size);
        return;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = send(control, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            peer_has_gone();
    }
}

void perf_control_receive(int control, void *data, size_t size)
{
    if (control == PERF_LAUNCHED_CONTROL) {
        perf_launch_receive(data, size);
        return;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(control, (char *)data + done, size - done, 0);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            peer_has_gone();
    }
}

void *perf_control_swap(int control, const void *data, size_t size)
{
    if (control == PERF_NO_CONTROL)
        return memcpy(perf_allocate(1, size), data, size);

    uint64_t length = size;
    perf_control_send(control, &length, sizeof length);
    perf_control_send(control, data, size);
    perf_control_receive(control, &length, sizeof length);
    if (length > LARGEST_SWAP)
        perf_fail("the other end sent nonsense");
    void *received = perf_allocate(1, length > size ? length : size);
    perf_control_receive(control, received, length);
    return received;
}

bool perf_control_readable(int control, int timeout_ms)
{
    if (control == PERF_LAUNCHED_CONTROL) {
        for (; timeout_ms > 0 && !perf_launch_readable(); timeout_ms--)
            poll(NULL, 0, 1);
        return perf_launch_readable();
    }
    return poll(&(struct pollfd){.fd = control, .events = POLLIN}, 1, timeout_ms) > 0;
}

void perf_control_watch(int control, int fd)
{
    struct pollfd watched[] = {{.fd = control, .events = POLLRDHUP}, {.fd = fd, .events = POLLIN}};
    if (control == PERF_LAUNCHED_CONTROL) {
        if (fd < 0 || poll(&watched[1], 1, LOOK_INTERVAL_MS) == 0)
            perf_launch_readable();
    } else if (poll(watched, 2, fd < 0 ? 0 : -1) > 0 && watched[0].revents) {
        peer_has_gone();
    }
}
