#include "peer.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memfd.h"

enum {
    MOST_DESCRIPTORS = 2,
};

/* Addresses */

fr_sockaddr loopback(uint16_t port)
{
    return (fr_sockaddr){.v4 = {.sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
}

peer_address forge_address(const fr_identity *who, unsigned route_count)
{
    peer_address address = {.words = {0}};
    fr_contact *contact = malloc(sizeof *contact + route_count * sizeof(fr_route));
    require(contact);
    *contact = (fr_contact){.who = *who,
                            .network = victim.context->resources.network.identity,
                            .route_count = route_count};
    for (unsigned i = 0; i < route_count; i++) {
        fr_sockaddr place = loopback(PEER_PORT);
        place.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + i);
        fr_route_from(&contact->routes[i], &place.any);
    }
    fr_address_pack(contact, &address.header);
    free(contact);
    return address;
}

/* Connecting */

/* Closing resets the connection, so that thousands of inputs leave no port waiting. */
static int tcp_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fr_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) == 0);
    require(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) ==
            0);
    return fd;
}

int peer_listen(void)
{
    int fd = tcp_socket();
    fr_sockaddr any = {.v4 = {.sin_family = AF_INET, .sin_port = htons(PEER_PORT)}};
    fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    require(bind(fd, &any.any, sizeof any.v4) == 0 && listen(fd, 8) == 0);
    return fd;
}

peer_link peer_accept(int listener)
{
    peer_link link = {.fd = accept(listener, NULL, NULL)};
    require(link.fd >= 0);
    return link;
}

peer_link peer_dial_tcp(uint16_t port)
{
    peer_link link = {.fd = tcp_socket()};
    fr_sockaddr address = loopback(port);
    require(connect(link.fd, &address.any, sizeof address.v4) == 0);
    return link;
}

peer_link peer_dial_unix(void)
{
    peer_link link = {.fd = socket(AF_UNIX, SOCK_STREAM, 0)};
    struct sockaddr_un name;
    socklen_t length = sizeof name;
    int listener =
        ((fr_shm *)fr_transport_find(&victim.worker->channels.transports, &fr_shm_transport))
            ->abstract.queue.watch.fd;
    require(getsockname(listener, (struct sockaddr *)&name, &length) == 0);
    require(connect(link.fd, (struct sockaddr *)&name, length) == 0);
    return link;
}

fr_greeting greeting_for_victim(fr_greeting_kind kind, const fr_identity *who)
{
    fr_greeting greeting = fr_greeting_make(kind, who);
    const fr_transports *transports = &victim.worker->channels.transports;
    greeting.target = transports->self.id;
    greeting.secret = kind == FR_GREET_PROBE ? transports->probe_secret : transports->secret;
    return greeting;
}

/* The keys differ from call to call, so that no input can learn them and take a true peer's place.
 */
fr_opening peer_introduce(fr_greeting greeting, int fd)
{
    static uint64_t count;
    count += 2;
    fr_introduction made = {.keys = {fr_mix(~count - 2), fr_mix(~count - 3)},
                            .network = victim.context->resources.network.identity,
                            .generation = FR_FIRST_GENERATION,
                            .route_count = 1,
                            .here = fr_route_of_socket(fd, false),
                            .there = fr_route_of_socket(fd, true)};
    fr_sockaddr place = loopback(PEER_PORT);
    fr_route_from(made.routes, &place.any);
    return (fr_opening){greeting, made};
}

static peer_link greet_through_memory(const fr_greeting *hello)
{
    peer_link link = peer_dial_unix();
    int memfd = fr_memfd_create("peer", sizeof(fr_segment));
    fr_segment *segment = link.segment = fr_memfd_map(memfd, NULL, sizeof *segment);
    require(segment);
    segment->sides[0].proof_address = sizeof(uint64_t); /* holds zero, as the proof is */
    link.writer = (fr_ring_writer){.base = segment->rings[0],
                                   .width = FR_RING_SIZE,
                                   .reader_position = &segment->sides[1].read_position};
    link.reader =
        (fr_ring_reader){.base = segment->rings[1], .published = &segment->sides[0].read_position};
    link.shuttle = fr_shuttle_open(segment->shuttle, 0);
    peer_write_descriptors(&link, (input){(const uint8_t *)hello, sizeof *hello}, &memfd, 1);
    fr_fd_close(memfd);
    return link;
}

peer_link peer_greet(const fr_identity *who, bool shared_memory)
{
    fr_greeting hello = greeting_for_victim(FR_GREET_HELLO, who);
    if (shared_memory)
        return greet_through_memory(&hello);
    peer_link link = peer_dial_tcp(victim.worker->channels.transports.routes[0].port);
    fr_opening opening = peer_introduce(hello, link.fd);
    peer_write(&link, &opening, sizeof opening);
    return link;
}

/* Talking */

void peer_write(peer_link *link, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent =
            send(link->fd, (const char *)bytes + done, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        victim_progress();
        if (sent <= 0)
            return;
        done += (size_t)sent;
    }
}

void peer_write_stream(peer_link *link, const void *bytes, size_t length)
{
    fr_tcp_record record = {.length = (uint32_t)length, .offset = link->sent};
    link->sent += length;
    send(link->fd, &record, sizeof record, MSG_DONTWAIT | MSG_NOSIGNAL | (length ? MSG_MORE : 0));
    peer_write(link, bytes, length);
}

void peer_write_record(peer_link *link, fr_record_kind kind, const void *bytes, size_t length)
{
    bool fits = fr_ring_make_room(&link->writer, length);
    if (fits && link->shuttle.held && kind == FR_RECORD_WHOLE && length <= FR_RECORD_MAX) {
        memcpy(link->shuttle.record->data, bytes, length);
        fr_shuttle_publish(&link->shuttle, &link->writer, length);
    } else if (fits) {
        memcpy(fr_ring_space(&link->writer), bytes, length);
        fr_ring_publish(&link->writer, kind, length, fr_record_span(length));
    }
    victim_progress();
}

void peer_write_descriptors(peer_link *link, input bytes, const int *fds, size_t count)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(MOST_DESCRIPTORS * sizeof *fds)];
    } control = {.header = {.cmsg_len = CMSG_LEN(count * sizeof *fds),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof *fds);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.at, bytes.left},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof *fds) : 0};
    sendmsg(link->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    victim_progress();
}

static void drain_ring(fr_ring_reader *reader, fr_shuttle *shuttle)
{
    for (uint64_t word;; fr_ring_release(reader)) {
        if (fr_shuttle_peek(shuttle, reader, &word))
            fr_shuttle_take(shuttle, reader);
        else if (!fr_ring_peek(reader, &word))
            return;
        else if (fr_record_kind_of(word) == FR_RECORD_SKIP)
            reader->position = fr_ring_next_lap(reader->position);
        else
            reader->position += fr_record_span(fr_record_length(word));
    }
}

void peer_drain(peer_link *link)
{
    static char bytes[64 * FR_KIB];
    if (link->segment)
        drain_ring(&link->reader, &link->shuttle);
    while (recv(link->fd, bytes, sizeof bytes, MSG_DONTWAIT) > 0)
        continue;
}

void peer_hang_up(peer_link *link)
{
    if (link->segment)
        munmap(link->segment, sizeof *link->segment);
    if (link->fd >= 0)
        close(link->fd);
    *link = (peer_link){.fd = -1};
}
