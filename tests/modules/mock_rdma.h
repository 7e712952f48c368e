/* The mock provider's registrations, reads and writes. */
#ifndef MODULES_MOCK_RDMA_H
#define MODULES_MOCK_RDMA_H

#include <rdma/fi_endpoint.h>
#include <stdbool.h>

typedef struct {
    /* For a test to set. */
    bool emulates_writes;  /* as EFA's older cards do; below interface 1.18, reads too */
    size_t lockable;       /* if not zero, a longer registration fails as under `ulimit -l` */
    bool reverses;         /* the accesses since the last poll are made then, the latest first */
    unsigned fails_one_in; /* of those */
    bool loses_next;       /* the next access is taken, and never made or reported */

    /* For a test to read. */
    unsigned registrations, deregistrations, reads, writes, sends;
    unsigned in_flight, most_in_flight; /* reads and writes */

    struct { /* every card but the first on which an endpoint was opened */
        bool loses_all, spoils_next_key;
        unsigned reads, writes;
        bool last_was_write;
    } further;
} mock_rdma_controls;

extern mock_rdma_controls mock_rdma;

/* For mock.c */

void mock_rdma_watch_domain(struct fid_domain *domain);
void mock_rdma_watch_endpoint(struct fid_ep *endpoint, struct fid_domain *domain);

/* Before each poll. Returns whether an access has failed, which the next function then gives. */
bool mock_rdma_release(const struct fid_cq *queue);
void *mock_rdma_take_failure(const struct fid_cq *queue);

#endif
