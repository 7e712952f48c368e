/*
 * The built-in method: a star of TCP connections around rank 0.
 *
 * Only joining has a time limit. Afterwards a rank may compute for hours between two calls, and is
 * taken for lost only when its connection ends.
 */
#ifndef FR_BOOTSTRAP_TCP_H
#define FR_BOOTSTRAP_TCP_H

#include <netdb.h>
#include <poll.h>

#include "bootstrap/job.h"

extern const ferrule_bootstrap_method_t fr_tcp_bootstrap;

#define FR_STAR_MAGIC UINT32_C(0x42525246) /* "FRRB" */
#define FR_STAR_VERSION 1
#define FR_STAR_TEXT 400

typedef enum {
    FR_STAR_FAILURE = 1, /* from rank 0, at any time; `length` bytes of text follow */
    FR_STAR_HELLO,       /* to rank 0, which replies in kind once all ranks have sent it */
    FR_STAR_BARRIER,     /* likewise */
    FR_STAR_GATHER, /* likewise; one rank's `length` bytes follow, or in the reply all ranks' */
} fr_star_kind;

/* Little-endian. No version may change its size, its first fields or the FAILURE message. */
typedef struct {
    uint32_t magic;
    uint16_t version, kind;
    uint64_t length;
    int64_t status;       /* of a FAILURE */
    uint32_t rank, ranks; /* the rest is for a HELLO */
    uint64_t job;         /* a digest of FERRULE_BOOTSTRAP_JOB */
    uint64_t timeout;     /* how many nanoseconds longer the sender will wait */
} fr_star_header;

static_assert(sizeof(fr_star_header) == 48, "wire format");

typedef struct {
    int fd;      /* negative until the rank has joined, and after a failure */
    size_t done; /* bytes of the arriving message, counting its header */
    fr_star_header header;
} fr_star_peer;

typedef struct {
    fr_job *job;
    unsigned rank, ranks;
    uint64_t digest;
    uint64_t deadline; /* for waits; FR_INF once every rank has joined */
    const char *root;  /* as the user wrote it */
    char host[NI_MAXHOST], port[8];

    /* Rank 0 has an entry for each rank. The others have one, for rank 0. */
    unsigned peer_count;
    fr_star_peer *peers;
    struct pollfd *pollfds;
} fr_star;

/* tcp_root.c and tcp_member.c: connecting the ranks. Failures are logged. */

ucs_status_t fr_star_accept(fr_star *star);
ucs_status_t fr_star_dial(fr_star *star);

/* tcp_io.c: moving bytes. Those that return an int give zero or an errno. */

static inline fr_star_header fr_star_header_make(fr_star_kind kind, uint64_t length)
{
    return (fr_star_header){
        .magic = FR_STAR_MAGIC, .version = FR_STAR_VERSION, .kind = kind, .length = length};
}

int fr_star_set_options(const fr_star *star, int fd);

/* Sleeps, or progresses the job's workers, until an event (zero) or the deadline (ETIMEDOUT). */
int fr_star_wait(const fr_star *star, struct pollfd *pollfds, size_t count, uint64_t deadline);

/* Reads what has come of `length` bytes, of which `*done` came earlier. EAGAIN if more are due. */
int fr_star_read(int fd, void *data, size_t length, size_t *done);

/* Sends a FAILURE on one connection, if that does not block. */
void fr_star_reject(int fd, ucs_status_t status, const char *text);

/* Logs a failure, passes it on if this is rank 0, closes every connection and returns `status`. */
ucs_status_t fr_star_fail(fr_star *star, ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same, for an errno from the connection to `rank`. */
ucs_status_t fr_star_lost(fr_star *star, unsigned rank, int error);

/* For rank 0: sends the same reply to every rank. */
ucs_status_t fr_star_reply(fr_star *star, const fr_star_header *header, const void *body,
                           size_t length);

/* For the others: sends a header and its body, and receives the reply's `all_length` bytes. */
ucs_status_t fr_star_request(fr_star *star, const fr_star_header *header, const void *body,
                             void *all, size_t all_length);

#endif
