/*
 * The board: what a worker shows of itself to `ferrule inspect`.
 *
 * It is a memfd that only the worker writes. A reader opens it through /proc/PID/fd, so
 * the kernel admits only the same user and root, and the worker has no part to play: it may be
 * computing, stopped, or dead if the reader has kept the descriptor. The file only ever grows.
 * It holds no payload, address, key or secret.
 *
 * This layout passes between the library and the command of one release, and any release may change
 * it. Other programs should read `ferrule inspect --json`.
 *
 * Counts are exact at every moment. The rest is from the worker's last survey of its queues, which
 * it makes every FERRULE_BOARD_PERIOD while the program calls progress, and before it sleeps. Times
 * are nanoseconds of the worker's CLOCK_MONOTONIC_COARSE, and zero means never. Operations are
 * dated by the first survey that finds them, so nothing ages until the program calls progress.
 */
#ifndef FERRULE_BOARD_H
#define FERRULE_BOARD_H

#include <stdint.h>

#define FERRULE_BOARD_NAME "ferrule-board"       /* of the memfd */
#define FERRULE_BOARD_MAGIC UINT32_C(0x44524f42) /* "BORD" */
#define FERRULE_BOARD_VERSION 1
#define FERRULE_BOARD_PERIOD UINT64_C(100000000)

/*
 * `ferrule run --report` sets this variable to the name of a SOCK_SEQPACKET socket in the abstract
 * namespace. If that is the same user's, each new worker connects, and sends one byte with its
 * board's descriptor. It waits for nothing.
 */
#define FERRULE_BOARD_COLLECTOR "FERRULE_REPORT_TO"

/* The offset of a string in the board's `text`. Zero gives an empty one. */
typedef uint16_t ferrule_board_text_t;

typedef enum {
    FERRULE_BOARD_SELF,
    FERRULE_BOARD_SHM,
    FERRULE_BOARD_TCP,
    FERRULE_BOARD_OFI,
    FERRULE_BOARD_TRANSPORTS
} ferrule_board_transport_t;

/*
 * A message is a tagged or an active one, or a piece of a stream. A long one counts as sent once it
 * is offered, and as received once the offer arrives; its bytes are received when they are fetched.
 * Accesses are counted only by the end that starts them.
 */
typedef enum {
    FERRULE_BOARD_SENT,
    FERRULE_BOARD_RECEIVED,
    FERRULE_BOARD_PUT,
    FERRULE_BOARD_GOT,
    FERRULE_BOARD_ATOMIC,
    FERRULE_BOARD_WAYS
} ferrule_board_way_t;

typedef struct {
    uint64_t count, bytes;
} ferrule_board_count_t;

typedef struct {
    ferrule_board_count_t ways[FERRULE_BOARD_WAYS];
} ferrule_board_traffic_t;

typedef enum {
    FERRULE_BOARD_CONNECTING,
    FERRULE_BOARD_OPEN,
    FERRULE_BOARD_RESUMING, /* its connection has failed, and another is being sought */
    FERRULE_BOARD_CLOSED,   /* by this worker */
    FERRULE_BOARD_LEFT,     /* the peer closed it in order */
    FERRULE_BOARD_LOST,     /* the peer died, exited without closing, or was never reached */
    FERRULE_BOARD_STATES
} ferrule_board_state_t;

#define FERRULE_BOARD_DEVICES 8

/*
 * One channel to a peer. Several may lead to one peer. A record outlasts its channel, and the next
 * channel to that peer carries on from its counts. Only among very many is one given to another
 * peer, after its counts have been added to the board's `forgotten`.
 */
typedef struct {
    ferrule_board_traffic_t traffic;
    uint64_t id;  /* the peer worker's, or zero while that is unknown */
    uint32_t pid; /* as the peer knows itself */
    int32_t rank; /* negative if it has none */

    uint64_t moved_at;   /* when anything last moved, were it only a part of a message */
    uint64_t ended_at;   /* with the last three states */
    uint64_t oldest_at;  /* the date of the oldest operation that is queued or outstanding */
    uint64_t held_since; /* sends have been waiting for the peer's budget since then */
    uint64_t unreceived; /* bytes from the peer that weigh on this worker's budget */

    uint32_t queued;      /* operations that wait for the link or for credit */
    uint32_t outstanding; /* those that wait for the peer, or are being copied */
    uint32_t resumes;
    uint32_t errors; /* channels that failed, or ended with operations unfinished */

    uint8_t state, transport;
    uint8_t local;    /* the peer is known to be on this host */
    uint8_t at_limit; /* this worker has no more memory for the peer's unreceived messages */

    ferrule_board_text_t devices[FERRULE_BOARD_DEVICES];
    ferrule_board_text_t cause; /* of the last error or loss */

    /* For TCP. Only the end that dialled may know. The second needs a card in this host. */
    ferrule_board_text_t why_not_shm, why_not_rdma;

    char address[78]; /* how the log names the peer */
} ferrule_board_peer_t;

typedef enum {
    FERRULE_BOARD_RECEIVE,        /* a tagged receive that nothing has matched */
    FERRULE_BOARD_PROBE,          /* the last of a run of probes that have all been in vain */
    FERRULE_BOARD_UNRECEIVED,     /* a tagged message that no receive has matched */
    FERRULE_BOARD_OFFER,          /* a long or synchronous send, until the peer takes it */
    FERRULE_BOARD_HELD,           /* a send that waits for the peer's budget */
    FERRULE_BOARD_QUEUED,         /* anything that waits for the link to connect or to have room */
    FERRULE_BOARD_STREAM_RECEIVE, /* it waits for the peer to send */
    FERRULE_BOARD_FLUSH,          /* or a close */
    FERRULE_BOARD_ANSWER, /* an access or a matched receive that needs the peer's progress */
    FERRULE_BOARD_COPY,   /* data that this process or its hardware is moving */
    FERRULE_BOARD_KINDS
} ferrule_board_kind_t;

#define FERRULE_BOARD_NO_PEER UINT32_MAX

typedef struct {
    uint64_t since;
    uint64_t tag, mask; /* a message's mask is all ones */
    uint64_t length;
    uint32_t peer; /* an index into the records; receives and probes have none */
    uint8_t kind;
    uint8_t has_tag;
    uint16_t unused;
} ferrule_board_operation_t;

#define FERRULE_BOARD_OPERATIONS 1024

/* Of a long queue it lists only the oldest, and it stops counting a very long one. */
typedef struct {
    uint64_t at;
    uint64_t receives, unreceived; /* tagged ones, listed or not */
    uint32_t count;                /* of `operations` */
    uint8_t omits_receives;        /* some of those are not listed... */
    uint8_t omits_others;          /* ...or a channel that has operations has none listed */
    uint16_t unused;
    ferrule_board_operation_t operations[FERRULE_BOARD_OPERATIONS];
} ferrule_board_survey_t;

/* The records follow it in the file, from FERRULE_BOARD_PEERS_AT on. */
typedef struct {
    uint32_t magic; /* written last. These two keep their places in every version. */
    uint32_t version;
    uint64_t id; /* the worker's; it is random, and no secret */
    uint64_t created_at;
    uint64_t tag_sender_mask; /* as given to ucp_init */
    uint32_t pid;
    int32_t rank, size; /* negative unless the launcher gave them */
    uint32_t closed;    /* the worker has been destroyed */

    uint64_t progress_at; /* the last call of progress, to within a tick */
    uint64_t asleep_at;   /* when it armed its descriptor; zero once it has had work */

    /*
     * When the process was last found doing more than poll: computing or sleeping between calls, or
     * running other threads. A receive that is pending meanwhile is not being waited for.
     */
    uint64_t busy_at;

    /*
     * When it was last found polling in a way that no blocking call of an MPI's does: with sleeps
     * or long pauses, from a thread other than the first, or beside later threads that may use the
     * worker. It may be watching for something else too.
     */
    uint64_t napped_at;

    /*
     * The latest survey is surveys[surveys_made % 2], and the next is written into the other. So a
     * copy is whole if this number is the same before and after it.
     */
    uint64_t surveys_made;
    uint64_t peer_count;
    ferrule_board_traffic_t forgotten[FERRULE_BOARD_TRANSPORTS];

    char job[64];     /* the launcher's name for it, the same on every host; MPICH's gives none */
    char program[32]; /* the base name of argv[0] */
    char client[64];  /* that of the file which called ucp_init, such as libmpich.so.12 */
    char name[32];    /* the worker's */

    char text[8192];
    ferrule_board_survey_t surveys[2];
    uint64_t forgotten_resumes[FERRULE_BOARD_TRANSPORTS];
    uint64_t forgotten_errors[FERRULE_BOARD_TRANSPORTS];
    uint64_t exposes_memory; /* its context has packed a remote key */
} ferrule_board_t;

/* A multiple of every page size. */
#define FERRULE_BOARD_PEERS_AT (128 * 1024)

#endif
