/* Who a worker is, how to reach it, and the first bytes on every link. */
#ifndef FR_TRANSPORT_GREETING_H
#define FR_TRANSPORT_GREETING_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/wire_version.h"

#define FR_MAGIC UINT32_C(0x4c525246) /* "FRRL" */

enum {
    FR_WORKER_SLEEPS = 1 << 0,     /* it may wait on its descriptor, and must then be woken */
    FR_WORKER_SHM = 1 << 1,        /* it accepts shared memory */
    FR_WORKER_OFI = 1 << 2,        /* it has a fabric: to another such, TCP is only for control */
    FR_WORKER_NO_TCP = 1 << 3,     /* its TCP port takes only such control connections */
    FR_WORKER_FIXED_PORT = 1 << 4, /* if it is restarted, it may well have that port again */
};

typedef struct {
    uint64_t id;
    uint64_t budget; /* the memory that it allows for unreceived messages */
    uint32_t flags;
    uint32_t pid;           /* for the log */
    int32_t doorbell_memfd; /* for peers on its host to open (base/memfd.h); or negative */
    int32_t rank;           /* for people; negative if no launcher gave it one */
} fr_identity;

/* An IP address and port at which a worker listens. IPv4 is kept in IPv6's mapped form. */
typedef struct {
    uint16_t port;
    uint8_t ip[16];
} fr_route;

#define FR_MAX_ROUTES 1000

/* All that is needed to reach a worker. Whoever holds it may send to that worker. */
typedef struct {
    fr_identity who;
    uint64_t secret;
    uint64_t network; /* fr_network_identity() */
    uint32_t route_count;
    uint32_t probe_secret; /* opens no link, so may be sent to whoever is at a route */
    fr_route routes[];
} fr_contact;

typedef enum {
    FR_GREET_HELLO = 1, /* opens a link; frames may follow at once */
    FR_GREET_PROBE,     /* is this worker `target`? `secret` is its probe_secret */
    FR_GREET_WELCOME,   /* yes to a probe or a call */
    FR_GREET_REFUSE,    /* no to anything */
    FR_GREET_CALL,      /* asks a listener for a link; `secret` lets it call back on `pair` */
    FR_GREET_MOVED,     /* yes to a call, but the link is coming through shared memory */
    FR_GREET_FULL,      /* no to anything more: the worker is out of descriptors */
    FR_GREET_RESEND,    /* the worker cannot open the hello's memfd, and must be sent it */
    FR_GREET_GOODBYE,   /* its first eight bytes end a TCP link that has been closed on purpose */
    FR_GREET_RESUME,    /* these two add a connection to a TCP link: see tcp/wire.h */
    FR_GREET_RAIL,
} fr_greeting_kind;

/* Set in the pair of a call to a listener. The other bits are random. */
#define FR_CLIENT_PAIR (UINT64_C(1) << 63)

/* The first six bytes keep their meaning in every version, so that a mismatch can be named. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    fr_identity from;
    uint64_t target; /* a worker's id; in a call, the application's id for the client */
    uint64_t secret;
    uint64_t pair; /* the number of the pair of endpoints that the link serves */
} fr_greeting;

#define FR_INTRODUCED_ROUTES 17
#define FR_FIRST_GENERATION 1

/* How the sender can be found again, if the TCP connection that this came by is lost. */
typedef struct {
    uint64_t keys[2]; /* by which the dialler, and the other end, join the link */
    uint64_t network; /* these two are as in its fr_contact */
    uint32_t probe_secret;
    uint32_t generation;  /* of this connection */
    uint8_t via_listener; /* it also answers at the port that was called */
    uint8_t route_count;
    fr_route here, there; /* the connection's two ends, as it sees them */
    fr_route routes[FR_INTRODUCED_ROUTES];
} fr_introduction;

/* What opens a TCP link, and what accepts a call on that connection. */
typedef struct {
    fr_greeting greeting;
    fr_introduction introduction;
} fr_opening;

static_assert(sizeof(fr_introduction) == 376, "wire format");
static_assert(sizeof(fr_route) == 18 && sizeof(fr_contact) == 56, "wire format");
static_assert(sizeof(fr_greeting) == 64, "wire format");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

static inline fr_greeting fr_greeting_make(fr_greeting_kind kind, const fr_identity *from)
{
    return (fr_greeting){FR_MAGIC, FR_WIRE_VERSION, kind, *from, 0, 0, 0};
}

static inline bool fr_greeting_is(const fr_greeting *greeting, fr_greeting_kind kind)
{
    return greeting->magic == FR_MAGIC && greeting->version == FR_WIRE_VERSION &&
           greeting->kind == kind;
}

#endif
