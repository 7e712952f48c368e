/* The test driver's copies, which read and write nothing until the last possible moment. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fake_inside.h"

enum {
    COPY_NANOSECONDS = 200000
};

struct CUstream_st {
    fr_list node, copies;
    cuda_context context;
    int64_t due;
    bool has_signals;   /* so that it must run even if nobody asks after it */
    cuda_result result; /* for whoever asks next */
};

typedef struct {
    fr_list node;
    cuda_pointer to, from;
    char *target, *source; /* where the processor finds those */
    size_t length;
    bool fails;
    bool is_signal; /* and not a copy: it stores `value` at `target` */
    uint32_t value;
} copy;

static fr_list streams = {&streams, &streams};

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static cuda_stream stream_at(fr_list *node)
{
    return fr_container_of(node, struct CUstream_st, node);
}

static void check_stream(cuda_stream stream)
{
    fr_list_each (at, &streams) {
        if (stream_at(at) == stream && stream->context == current_context())
            return;
    }
    misuse("a stream was used after its end, or in another context");
}

static bool overlap(cuda_pointer a, size_t a_length, cuda_pointer b, size_t b_length)
{
    return a - b < b_length || b - a < a_length;
}

bool is_being_copied(cuda_pointer address, size_t length)
{
    fr_list_each (stream, &streams) {
        fr_list_each (at, &stream_at(stream)->copies) {
            const copy *each = fr_container_of(at, copy, node);
            if (overlap(address, length, each->to, each->length) ||
                overlap(address, length, each->from, each->length))
                return true;
        }
    }
    return false;
}

/* Nothing that follows a fault is carried out. */
static void run(cuda_stream stream)
{
    fr_list_each_safe (at, &stream->copies) {
        copy *next = fr_container_of(at, copy, node);
        if (next->fails)
            stream->result = ILLEGAL_ADDRESS;
        fake_cuda.pending_copies -= !next->is_signal;
        if (stream->result == CUDA_OK && next->is_signal)
            *(_Atomic uint32_t *)next->target = next->value;
        else if (stream->result == CUDA_OK)
            memmove(next->target, next->source, next->length);
        free(next);
    }
    fr_list_init(&stream->copies);
    stream->has_signals = false;
}

static cuda_result run_and_report(cuda_stream stream)
{
    run(stream);
    cuda_result result = stream->result;
    stream->result = CUDA_OK;
    return result;
}

static bool is_due(cuda_stream stream)
{
    return !fake_cuda.hold_copies && now() >= stream->due;
}

static bool device_is_working;

/* The device's own work, for as long as there are signals to give. */
static void *work(void *arg)
{
    for (bool more = true; more;) {
        nanosleep(&(struct timespec){.tv_nsec = COPY_NANOSECONDS}, NULL);
        lock_driver();
        more = false;
        fr_list_each (at, &streams) {
            if (stream_at(at)->has_signals && is_due(stream_at(at)))
                run(stream_at(at));
            more |= stream_at(at)->has_signals;
        }
        device_is_working = more;
        unlock_driver(NULL);
    }
    return arg;
}

static void destroy(cuda_stream stream)
{
    if (!fr_list_empty(&stream->copies))
        misuse("a stream was destroyed with copies that nobody waited for");
    fr_list_remove(&stream->node);
    fake_cuda.streams--;
    free(stream);
}

void destroy_streams_of(cuda_context context)
{
    fr_list_each_safe (at, &streams) {
        if (stream_at(at)->context == context)
            destroy(stream_at(at));
    }
}

cuda_result cuStreamCreate(cuda_stream *stream_p, unsigned flags)
{
    ENTER_IN_CONTEXT();
    if (flags != CUDA_STREAM_NON_BLOCKING)
        misuse("a stream would wait for the program's kernels");
    cuda_stream stream = calloc(1, sizeof *stream);
    if (!stream)
        return CUDA_NO_MEMORY;
    stream->context = current_context();
    fr_list_init(&stream->copies);
    fr_list_append(&streams, &stream->node);
    fake_cuda.streams++;
    *stream_p = stream;
    return CUDA_OK;
}

cuda_result cuStreamDestroy_v2(cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    check_stream(stream);
    destroy(stream);
    return CUDA_OK;
}

cuda_result cuStreamSynchronize(cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    check_stream(stream);
    fake_cuda.waits += !fr_list_empty(&stream->copies);
    return run_and_report(stream);
}

cuda_result cuStreamQuery(cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    check_stream(stream);
    if (!fr_list_empty(&stream->copies) && !is_due(stream))
        return CUDA_NOT_READY;
    return run_and_report(stream);
}

cuda_result cuMemcpyAsync(cuda_pointer to, cuda_pointer from, size_t length, cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    check_stream(stream);
    char *to_bytes, *from_bytes;
    reach target = resolve(to, length, &to_bytes), source = resolve(from, length, &from_bytes);
    if (target == OUT_OF_BOUNDS || source == OUT_OF_BOUNDS)
        return CUDA_INVALID_VALUE;
    copy *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return CUDA_NO_MEMORY;
    *fresh =
        (copy){.to = to, .from = from, .target = to_bytes, .source = from_bytes, .length = length};
    fresh->fails = fake_cuda.failing_copy && --fake_cuda.failing_copy == 0;
    fr_list_append(&stream->copies, &fresh->node);
    stream->due = now() + COPY_NANOSECONDS;

    fake_cuda.overlapped_copies += fake_cuda.pending_copies++ != 0;
    if (target == ON_DEVICE && source == ON_DEVICE)
        fake_cuda.device_bytes_copied += length;
    else if (target == PINNED || source == PINNED)
        fake_cuda.pinned_bytes_copied += length;
    else
        fake_cuda.pageable_bytes_copied += length;
    return CUDA_OK;
}

cuda_result cuStreamWriteValue32_v2(cuda_stream stream, cuda_pointer address, uint32_t value,
                                    unsigned flags)
{
    ENTER_IN_CONTEXT();
    check_stream(stream);
    const allocation *memory = find_allocation(address);
    if (!memory || !memory->has_device_pointer || address % sizeof value || flags)
        return CUDA_INVALID_VALUE;
    copy *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return CUDA_NO_MEMORY;
    *fresh = (copy){.to = address,
                    .from = address,
                    .target = (char *)address,
                    .length = sizeof value,
                    .is_signal = true,
                    .value = value};
    fr_list_append(&stream->copies, &fresh->node);
    stream->has_signals = true;
    pthread_t thread;
    if (!device_is_working && (pthread_create(&thread, NULL, work, NULL) || pthread_detach(thread)))
        misuse("more threads were made than the test machine allows");
    device_is_working = true;
    return CUDA_OK;
}

/* The program's own calls wait for none of the library's copies, so an early completion shows. */

cuda_result cuMemcpy(cuda_pointer to, cuda_pointer from, size_t length)
{
    ENTER_IN_CONTEXT();
    char *target, *source;
    if (resolve(to, length, &target) == OUT_OF_BOUNDS ||
        resolve(from, length, &source) == OUT_OF_BOUNDS)
        return CUDA_INVALID_VALUE;
    memmove(target, source, length);
    return CUDA_OK;
}

cuda_result cuMemsetD8_v2(cuda_pointer address, unsigned char value, size_t length)
{
    ENTER_IN_CONTEXT();
    char *bytes;
    if (resolve(address, length, &bytes) != ON_DEVICE)
        return CUDA_INVALID_VALUE;
    memset(bytes, value, length);
    return CUDA_OK;
}

cuda_result cuCtxSynchronize(void)
{
    ENTER_IN_CONTEXT();
    return CUDA_OK;
}
