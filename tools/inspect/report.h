/*
 * A report: what some workers showed at one moment, and what follows from that.
 *
 *   host/, join/     fill it in from this host, or from files
 *   jobs.c, tags.c   connect the workers into jobs, and decode MPI's tags
 *   verdict/         finds out what is wrong
 *   print.c, prometheus.c, json/, html/ and top/ show it
 *
 * Ages are seconds before the moment of reading, so hosts need not agree on the time. A negative
 * age means never. Strings are never null, and last as long as the report. They have come from
 * other programs, so report_text() has made them valid UTF-8 with no control characters; each
 * format must still escape them in its own way.
 */
#ifndef FERRULE_TOOLS_INSPECT_REPORT_H
#define FERRULE_TOOLS_INSPECT_REPORT_H

#include <ferrule/board.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct report_worker report_worker;
typedef struct report_job report_job;

/* All of a worker's channels to one peer over one transport. board.h explains the members. */
typedef struct {
    uint64_t id;
    uint32_t pid;
    int rank;
    const char *address;
    ferrule_board_state_t state; /* of the channel that is most alive */
    ferrule_board_transport_t transport;
    const char *devices; /* with commas between them */
    bool local, at_limit;
    ferrule_board_traffic_t traffic;
    uint64_t queued, outstanding, unreceived, resumes, errors;
    double moved_age, ended_age, oldest_age, held_age;
    const char *cause, *why_not_shm, *why_not_rdma;

    report_worker *worker; /* the peer's own, if the report has it; set by jobs_connect() */
} report_peer;

typedef struct {
    ferrule_board_kind_t kind;
    double age;
    bool has_tag;
    uint64_t tag, mask, length;
    report_peer *peer; /* one of its worker's, or null */
} report_operation;

typedef enum {
    PROCESS_RUNNING,
    PROCESS_SLEEPING,
    PROCESS_STOPPED, /* by a signal, a debugger or a freezer */
    PROCESS_EXITED,
    PROCESS_STATES
} process_state;

typedef struct {
    uint64_t resumes, errors;
} report_faults;

struct report_worker {
    uint64_t id;
    const char *host, *program, *client, *name;
    const char *boot; /* the same for all workers under one kernel, whatever their containers */
    uint32_t pid;     /* as the reader knows it */
    process_state state;
    int rank, size;
    const char *job_name;  /* from the launcher, or empty */
    uint32_t launcher_pid; /* of the ancestor on this host that gave it its rank, or zero */
    uint64_t tag_sender_mask;
    bool closed, exposes_memory;

    double read_at;    /* the moment of reading, in seconds since 1970 by its host's clock */
    double age;        /* since it was created */
    double away_age;   /* since it last called progress; its whole age if it never has */
    double asleep_age; /* negative unless it has armed its descriptor since then */
    double busy_age;   /* since it was found doing more than poll */
    double napped_age; /* since it polled with pauses, or beside other threads */
    double survey_age; /* how old the operations and the peers' queues are */

    ferrule_board_traffic_t forgotten[FERRULE_BOARD_TRANSPORTS];
    report_faults forgotten_faults[FERRULE_BOARD_TRANSPORTS];
    report_peer *peers;
    size_t peer_count;
    report_operation *operations; /* the oldest of each queue come first */
    size_t operation_count;
    uint64_t receives, unreceived;
    bool omits_receives, omits_others;

    /* Set by jobs_connect(). The label is "rank 3" or "process 4242", and unique in the job. */
    report_job *job;
    size_t index; /* in the job's `workers` */
    const char *label;

    const report_peer **peers_by_id; /* null until parties_reverse() needs it */
};

/* From the best to the worst. */
typedef enum {
    STATUS_HEALTHY,
    STATUS_SLOW,    /* it goes on, and could go faster */
    STATUS_WAITING, /* some have waited long for others, who may yet come */
    STATUS_STUCK,   /* some wait for what cannot come unless somebody steps in */
    STATUSES
} report_status;

typedef enum {
    FINDING_TAG_MISMATCH,
    FINDING_CYCLE,
    FINDING_STOPPED,
    FINDING_NO_PROGRESS,
    FINDING_DEAD_PEER,
    FINDING_HELD,
    FINDING_SLOW_TRANSPORT,
    FINDING_LONG_WAIT, /* any other */
    FINDING_KINDS
} finding_kind;

typedef struct {
    finding_kind kind;
    report_status status;
    const char *text;        /* whole sentences, on one line */
    report_worker **workers; /* those that it is about, the cause first */
    size_t worker_count;
} report_finding;

/* An edge in the graph of who waits for whom. There is at most one for each pair. */
typedef struct {
    report_worker *from;
    report_worker *to;    /* null if the report lacks it, or if any rank could end the wait */
    const char *to_label; /* "rank 7", "any rank" */
    const char *what;     /* "tag 4343", "a flush" */
    double age;
    bool stuck;
} report_wait;

struct report_job {
    const char *name;        /* the launcher's, or else made up; unique in the report */
    report_worker **workers; /* by rank, and then by host and process */
    size_t worker_count;
    int size; /* the ranks that it should have, or negative */

    /* Set by verdict_reach(). */
    report_status status;
    report_finding *findings; /* the worst first, and a cause before its effects */
    size_t finding_count;
    report_wait *waits;
    size_t wait_count;
};

typedef struct {
    report_worker **workers;
    size_t worker_count;
    report_job *jobs; /* set by jobs_connect() */
    size_t job_count;
    const char **notes; /* sentences about what could not be read */
    size_t note_count;
    struct report_block *memory;
} report;

/* report.c. A report starts as all zeros. Without memory, these exit. */

/* Zeroed memory that lasts until report_free(). */
void *report_allocate(report *all, size_t count, size_t size);

/* Returns an array with room for one more than its `count` items. It must have come from here. */
void *report_grow(report *all, void *items, size_t count, size_t size);

/* A clean copy of at most `length` bytes, up to the first zero. */
const char *report_text(report *all, const char *bytes, size_t length);

__attribute__((format(printf, 2, 3))) const char *report_format(report *all, const char *format,
                                                                ...);

report_worker *report_add_worker(report *all);
void report_add_note(report *all, const char *note);
void report_free(report *all);

void report_add_count(ferrule_board_count_t *sum, ferrule_board_count_t more);
void report_add_traffic(ferrule_board_traffic_t *sum, const ferrule_board_traffic_t *more);

/* Puts and atomic operations go out with the messages that are sent. Gets come in. */
ferrule_board_count_t report_outward(const ferrule_board_traffic_t *traffic);

/* Both ends count a message, so a sum that has its sender must leave it out here. */
ferrule_board_count_t report_inward(const ferrule_board_traffic_t *traffic, bool with_messages);

bool report_has_forgotten(const report_worker *worker, size_t transport);

/* All that a worker has moved, with every peer that it has had. */
ferrule_board_traffic_t report_total(const report_worker *worker);

/* For sorting: negative, zero or positive. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* The names that every format uses for the values of the enumerations. */
extern const char *const transport_names[FERRULE_BOARD_TRANSPORTS];
extern const char *const way_names[FERRULE_BOARD_WAYS];
extern const char *const peer_state_names[FERRULE_BOARD_STATES];
extern const char *const operation_names[FERRULE_BOARD_KINDS];
extern const char *const process_state_names[PROCESS_STATES];
extern const char *const status_names[STATUSES];
extern const char *const finding_names[FINDING_KINDS];

/* For people. A result lasts until the end of the block that it was asked for in. */
typedef struct {
    char text[24];
} amount;

const char *format_bytes(amount *into, double bytes);     /* "812 B", "1.5 MiB" */
const char *format_count(amount *into, double count);     /* "812", "41.2k", "3.1M" */
const char *format_seconds(amount *into, double seconds); /* "0.3 s", "41 s", "12 min", "3.5 h" */
#define BYTES(bytes) format_bytes(&(amount){{0}}, (double)(bytes))
#define COUNT(count) format_count(&(amount){{0}}, (double)(count))
#define SECONDS(seconds) format_seconds(&(amount){{0}}, (seconds))
#define PLURAL(count, ending) ((count) == 1 ? "" : (ending))

#endif
