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

#define FR_NOTE_MAGIC UINT32_C(0x42525246) /* "FRRB" */
#define FR_NOTE_VERSION 1
#define FR_NOTE_TEXT 400

typedef enum {
    FR_NOTE_FAILURE = 1, /* from rank 0, at any time; `length` bytes of text follow */
    FR_NOTE_HELLO,       /* to rank 0, which answers with the same kind once all have come */
    FR_NOTE_BARRIER,     /* likewise */
    FR_NOTE_GATHER,      /* likewise; one rank's `length` bytes follow, or in the answer all */
} fr_note_kind;

/* Heads every message, little-endian. Every version keeps its size, its start and its FAILURE. */
typedef struct {
    uint32_t magic;
    uint16_t version, kind;
    uint64_t length;
    int64_t status;       /* of a FAILURE */
    uint32_t rank, ranks; /* the rest is for a HELLO */
    uint64_t job;         /* a digest of FERRULE_BOOTSTRAP_JOB */
    uint64_t patience;    /* how many nanoseconds longer the sender will wait */
} fr_note;

static_assert(sizeof(fr_note) == 48, "wire format");

typedef struct {
    int fd;      /* negative until the rank has joined, and after a failure */
    size_t done; /* bytes of the arriving message, counting its note */
    fr_note note;
} fr_spoke;

typedef struct {
    fr_job *job;
    unsigned rank, ranks;
    uint64_t digest;
    uint64_t deadline; /* for waits; FR_INF once the job has formed */
    const char *root;  /* as the user wrote it */
    char host[NI_MAXHOST], port[8];

    /* Rank 0 has an entry for each rank. The others have one, for rank 0. */
    unsigned spoke_count;
    fr_spoke *spokes;
    struct pollfd *watched;
} fr_star;

/* tcp_root.c and tcp_member.c: forming the star. Failures are logged. */

ucs_status_t fr_star_host(fr_star *star);
ucs_status_t fr_star_dial(fr_star *star);

/* tcp_spoke.c: moving bytes. Those that return an int give zero or an errno. */

static inline fr_note fr_note_make(fr_note_kind kind, uint64_t length)
{
    return (fr_note){
        .magic = FR_NOTE_MAGIC, .version = FR_NOTE_VERSION, .kind = kind, .length = length};
}

/* Sets the options of a connection. */
int fr_star_tune(const fr_star *star, int fd);

/* Sleeps, or serves the job's workers, until an event (zero) or the deadline (ETIMEDOUT). */
int fr_star_wait(const fr_star *star, struct pollfd *watched, size_t count, uint64_t deadline);

/* Reads what has come of `length` bytes, of which `*done` came earlier. EAGAIN if more are due. */
int fr_spoke_read(int fd, void *data, size_t length, size_t *done);

/* Tells one caller of a failure, if that takes no waiting. */
void fr_spoke_refuse(int fd, ucs_status_t status, const char *text);

/* Logs a failure, passes it on if this is rank 0, closes every connection and returns `status`. */
ucs_status_t fr_star_fail(fr_star *star, ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same, for an errno from the connection to `rank`. */
ucs_status_t fr_star_lose(fr_star *star, unsigned rank, int error);

/* For rank 0: sends the same answer to every rank. */
ucs_status_t fr_star_answer(fr_star *star, const fr_note *note, const void *body, size_t length);

/* For the others: sends a note and its body, and receives the answer's `all_length` bytes. */
ucs_status_t fr_star_ask(fr_star *star, const fr_note *note, const void *body, void *all,
                         size_t all_length);

#endif
