/* What the parts of the test driver share. All of it is under one lock. */
#ifndef TESTS_CUDA_FAKE_INSIDE_H
#define TESTS_CUDA_FAKE_INSIDE_H

#include "base/list.h"
#include "fake.h"

#define DECLARE(name, ...) cuda_result name(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)
CUDA_OPTIONAL_FUNCTIONS(DECLARE)
CUDA_CLIENT_FUNCTIONS(DECLARE)
#undef DECLARE

extern fake_controls fake_cuda;

#pragma GCC visibility push(hidden)

enum {
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801,
};

struct CUctx_st {
    int device;
    unsigned retained, flags;
    bool active;
};

_Noreturn void misuse(const char *what);
cuda_context current_context(void); /* null unless it is active */

bool lock_driver(void); /* returns whether cuInit() has been called */
void unlock_driver(const bool *started);

/* The first statement of an entry point, which holds the lock until it returns. */
#define ENTER()                                                           \
    __attribute__((cleanup(unlock_driver))) bool started = lock_driver(); \
    if (!started)                                                         \
    return NOT_INITIALIZED

#define ENTER_IN_CONTEXT()  \
    ENTER();                \
    if (!current_context()) \
    return INVALID_CONTEXT

typedef enum {
    PAGEABLE,
    PINNED,
    ON_DEVICE,
    OUT_OF_BOUNDS,
} reach;

/* What kind of memory a range is, and where the processor finds its bytes. */
reach resolve(cuda_pointer address, size_t length, char **bytes);

bool is_being_copied(cuda_pointer address, size_t length);
void destroy_memory_of(cuda_context context);
void destroy_streams_of(cuda_context context);

#pragma GCC visibility pop

#endif
