/* A peer with no engine of its own, which can therefore say anything. */
#ifndef FUZZ_PEER_H
#define FUZZ_PEER_H

#include "transport/address.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "victim.h"

enum {
    PEER_PORT = 7010,
    LISTENER_PORT = 7020, /* the victim's */
};

typedef struct {
    int fd;              /* negative once it has hung up */
    fr_segment *segment; /* null over TCP */
    uint64_t sent;       /* of its stream, over TCP */
    fr_ring_writer writer;
    fr_ring_reader reader;
    fr_shuttle shuttle;
} peer_link;

/* Room for any worker's address. */
typedef union {
    fr_address_header header;
    uint64_t words[FR_ADDRESS_ROOM / 8];
} peer_address;

/* An address whose routes all lead to PEER_PORT. */
peer_address forge_address(const fr_identity *who, unsigned route_count);

fr_sockaddr loopback(uint16_t port);

/* A greeting that shows the victim's secret. */
fr_greeting greeting_for_victim(fr_greeting_kind kind, const fr_identity *who);

/* The greeting with an introduction that is true for this socket, and has new keys. */
fr_opening peer_introduce(fr_greeting greeting, int fd);

/* Connections on which nothing has been said. */
int peer_listen(void);
peer_link peer_accept(int listener);
peer_link peer_dial_tcp(uint16_t port);
peer_link peer_dial_unix(void);

/* A link that the victim has admitted. */
peer_link peer_greet(const fr_identity *who, bool shared_memory);

/* Each lets the victim make progress, and drops what still finds no room. */
void peer_write(peer_link *link, const void *bytes, size_t length);
void peer_write_stream(peer_link *link, const void *bytes, size_t length); /* in a TCP record */
void peer_write_record(peer_link *link, fr_record_kind kind, const void *bytes, size_t length);
void peer_write_descriptors(peer_link *link, input bytes, const int *fds, size_t count);

/* Throws away what the victim has sent, which gives it room for more. */
void peer_drain(peer_link *link);

void peer_hang_up(peer_link *link);

#endif
