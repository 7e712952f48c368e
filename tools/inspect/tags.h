/* What Open MPI and MPICH keep in a tag. */
#ifndef FERRULE_TOOLS_INSPECT_TAGS_H
#define FERRULE_TOOLS_INSPECT_TAGS_H

#include "report.h"

/* The source and the tag are negative where the mask leaves them open. */
typedef struct {
    int64_t source; /* the sender's rank in the communicator */
    int64_t communicator;
    int64_t tag;
    uint32_t numbering; /* at one worker, sources are comparable where this is the same */
    bool is_world;      /* the source is a rank of the job */
    bool is_local;      /* it counts the world's ranks on the worker's host */
    bool is_leader;     /* it counts the hosts, and means the first rank of one */
    bool is_collective; /* the tag is the library's own, and means nothing to the program */
} mpi_envelope;

/* Whether an MPI sends its messages through this worker. */
bool tags_are_mpi(const report_worker *worker);
bool tags_are_mpich(const report_worker *worker);

/* False if the worker is not known to be an MPI's, or the operation has no tag. */
bool tags_decode(const report_worker *worker, const report_operation *operation,
                 mpi_envelope *envelope);

/* "tag 4343", "any tag", "a barrier message". It leaves out the communicator. */
const char *tags_name(report *all, const report_worker *worker, const mpi_envelope *envelope);

/* For an operation with a tag: "tag 4343", "any tag on communicator 3", "tag 0x1f". */
const char *tags_describe(report *all, const report_worker *worker,
                          const report_operation *operation);

#endif
