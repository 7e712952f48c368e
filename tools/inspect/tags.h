/* What Open MPI and MPICH keep in a tag. */
#ifndef FERRULE_TOOLS_INSPECT_TAGS_H
#define FERRULE_TOOLS_INSPECT_TAGS_H

#include "report.h"

/* Each member is negative where the mask leaves it open. */
typedef struct {
    int64_t source; /* the sender's rank in the communicator */
    int64_t communicator;
    int64_t tag;
    bool is_world;      /* the source is a rank of the job */
    bool is_collective; /* the tag is the library's own, and means nothing to the program */
} mpi_envelope;

/* False if the worker is not known to be an MPI's. */
bool tags_decode(const report_worker *worker, const report_operation *operation,
                 mpi_envelope *envelope);

/* For an operation with a tag: "tag 4343", "any tag on communicator 3", "tag 0x1f". */
const char *tags_describe(report *all, const report_worker *worker,
                          const report_operation *operation);

#endif
