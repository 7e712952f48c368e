/* What the parts of the test driver share. All of it is under one lock. */
#ifndef TESTS_CUDA_FAKE_INSIDE_H
#define TESTS_CUDA_FAKE_INSIDE_H

#include <sys/types.h>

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
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    OPERATING_SYSTEM = 304,
    INVALID_HANDLE = 400,
    ILLEGAL_ADDRESS = 700,
    NOT_PERMITTED = 800,
};

#define DEVICE_CAPACITY (4096 * FR_MIB)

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
    PLAIN,
    POOLED,
    MANAGED,
    MAPPED,
    HOST_ALLOCATED,
    HOST_REGISTERED,
} origin;

typedef struct {
    fr_list node;
    origin origin;
    char *address, *bytes;
    size_t size;
    int fd, device;
    uint64_t id;
    cuda_context context; /* null if it has a `backing` */
    struct CUmemPoolHandle_st *backing;
    size_t offset;   /* in its pool */
    unsigned access; /* a bit for each device, if it is mapped by hand */
    bool imported, ordered;
    bool has_device_pointer; /* if it is pinned */
} allocation;

/* fake_memory.c */
uint64_t next_id(void);
allocation *find_allocation(cuda_pointer address);
void add_allocation(allocation fresh);
void destroy_allocation(allocation *memory);
int create_memfd(size_t size);
ino_t inode_of(int fd);

/* A handle of 64 bytes with which another process can open a memfd, for as long as it is open. */
void describe_memfd(int fd, void *handle);
int open_described_memfd(const void *handle);

/* fake_mapped.c */
void drop_physical(struct CUmemPoolHandle_st *memory);
unsigned access_to(const allocation *memory);
unsigned handle_types_of(const allocation *memory);
uint64_t block_of(const allocation *memory);

typedef enum {
    PAGEABLE,
    PINNED,
    ON_DEVICE,
    OUT_OF_BOUNDS,
} reach;

/* What kind of memory a range is to the current device, and where the processor finds its bytes. */
reach resolve(cuda_pointer address, size_t length, char **bytes);

bool is_being_copied(cuda_pointer address, size_t length);
void destroy_memory_of(cuda_context context);
void destroy_streams_of(cuda_context context);

#pragma GCC visibility pop

#endif
