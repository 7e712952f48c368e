/*
 * The layouts, from the highest bit down:
 *
 *   Open MPI 4 and 5 (pml_ucx_request.h)  tag 24, source 20, communicator 20
 *   MPICH 4 and 5 (ucx_types.h)           context 16, source 16, flags and tag 32
 */
#include "tags.h"

#include <inttypes.h>
#include <string.h>

/* Only Open MPI's layer for messages gives this to ucp_init, whichever file it is built into. */
#define OPEN_MPI_SENDER_MASK UINT64_C(0x800000ffffffffff)

enum {
    /* MPICH's context. Its collectives work within each host and between hosts in turn. */
    MPICH_COLLECTIVE = 1,
    MPICH_WITHIN_HOST = 2,
    MPICH_BETWEEN_HOSTS = 4,
    MPICH_COMMUNICATOR_SHIFT = 4,

    MPICH_TAG_BITS = 28, /* MPICH 5 leaves the program one fewer */
};

static bool is_open_mpi(const report_worker *worker)
{
    return worker->tag_sender_mask == OPEN_MPI_SENDER_MASK;
}

/* Open MPI's one-sided layer has a worker of its own, which libmpi.so.40 may have created. */
bool tags_are_mpich(const report_worker *worker)
{
    return !worker->tag_sender_mask && !strncmp(worker->client, "libmpi", strlen("libmpi")) &&
           !strstr(worker->client, ".so.40");
}

bool tags_are_mpi(const report_worker *worker)
{
    return is_open_mpi(worker) || tags_are_mpich(worker);
}

/* Negative if the receive takes any value. */
static int64_t field(const report_operation *operation, int lowest, int width)
{
    if (!(operation->mask >> lowest & 1))
        return -1;
    return (int64_t)(operation->tag >> lowest & ((UINT64_C(1) << width) - 1));
}

/* The library's own tags are negative, and are given here without their sign. */
static mpi_envelope decode_open_mpi(const report_operation *operation)
{
    uint32_t communicator = operation->tag & 0xfffff;
    bool negative = operation->tag >> 63;
    int64_t tag = field(operation, 40, 24);
    return (mpi_envelope){.source = field(operation, 20, 20),
                          .communicator = communicator,
                          .tag = negative && tag >= 0 ? (1 << 24) - tag : tag,
                          .numbering = communicator,
                          .is_world = communicator == 0,
                          .is_collective = negative};
}

static mpi_envelope decode_mpich(const report_operation *operation)
{
    uint32_t context = (uint32_t)(operation->tag >> 48);
    uint32_t numbering = context & ~(uint32_t)MPICH_COLLECTIVE;
    return (mpi_envelope){.source = field(operation, 32, 16),
                          .communicator = context >> MPICH_COMMUNICATOR_SHIFT,
                          .tag = field(operation, 0, MPICH_TAG_BITS),
                          .numbering = numbering,
                          .is_world = numbering == 0,
                          .is_local = numbering == MPICH_WITHIN_HOST,
                          .is_leader = numbering == MPICH_BETWEEN_HOSTS,
                          .is_collective = context & MPICH_COLLECTIVE};
}

/*
 * MPICH can be built with more bits for the source, and is then not decoded. Its receives give that
 * away, since the bits that mark errors, which they never compare, then lie inside the usual tag.
 */
static bool fits_mpich(const report_worker *worker, const report_operation *operation,
                       const mpi_envelope *envelope)
{
    uint32_t tag_mask = operation->mask & 0x7ffffff, source_mask = operation->mask >> 32 & 0xffff;
    if ((tag_mask && tag_mask != 0x7ffffff) || (source_mask && source_mask != 0xffff))
        return false;
    if (operation->kind == FERRULE_BOARD_UNRECEIVED && envelope->is_world && operation->peer &&
        operation->peer->rank >= 0)
        return envelope->source == operation->peer->rank;
    return !envelope->is_world || worker->size < 0 || envelope->source < worker->size;
}

bool tags_decode(const report_worker *worker, const report_operation *operation,
                 mpi_envelope *envelope)
{
    if (!operation->has_tag || !tags_are_mpi(worker))
        return false;
    *envelope = is_open_mpi(worker) ? decode_open_mpi(operation) : decode_mpich(operation);
    return is_open_mpi(worker) || fits_mpich(worker, operation, envelope);
}

/* Words */

/* One collective may be built from others, so these name the step, and not always the call. */
static const struct {
    int open_mpi, mpich;
    const char *name;
} collectives[] = {
    {16, 1, "a barrier message"},     {17, 2, "a broadcast message"},
    {19, 3, "a gather message"},      {10, 7, "an allgather message"},
    {13, 9, "an all-to-all message"}, {21, 11, "a reduce message"},
    {12, 14, "an allreduce message"},
};

const char *tags_name(report *all, const report_worker *worker, const mpi_envelope *envelope)
{
    if (!envelope->is_collective)
        return envelope->tag < 0 ? "any tag" : report_format(all, "tag %" PRId64, envelope->tag);
    for (size_t i = 0; i < sizeof collectives / sizeof *collectives; i++)
        if (envelope->tag == (is_open_mpi(worker) ? collectives[i].open_mpi : collectives[i].mpich))
            return collectives[i].name;
    return "a collective message";
}

const char *tags_describe(report *all, const report_worker *worker,
                          const report_operation *operation)
{
    mpi_envelope envelope;
    if (tags_decode(worker, operation, &envelope)) {
        const char *name = tags_name(all, worker, &envelope);
        if (!envelope.communicator)
            return name;
        return report_format(all, "%s on communicator %" PRId64, name, envelope.communicator);
    }
    if (!operation->mask)
        return "any tag";
    if (operation->mask == UINT64_MAX)
        return report_format(all, "tag 0x%" PRIx64, operation->tag);
    return report_format(all, "tag 0x%" PRIx64 " under mask 0x%" PRIx64,
                         operation->tag & operation->mask, operation->mask);
}
