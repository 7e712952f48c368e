/* The tests' own use of the CUDA driver: the machine's if it has one, or else the test driver. */
#ifndef TESTS_CUDA_GPU_H
#define TESTS_CUDA_GPU_H

#include "fake.h"
#include "messages.h"

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define MEMBER(name, ...) cuda_result (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(MEMBER)
    CUDA_OPTIONAL_FUNCTIONS(MEMBER)
    CUDA_CLIENT_FUNCTIONS(MEMBER)
#undef MEMBER
} cuda_calls;

extern cuda_calls cuda;
extern fake_controls *fake; /* null on a real driver */

/* Each fits `setup`. The second is for tests that look inside the driver, or make it fail. */
void start_cuda(role *me);
void start_fake_cuda(role *me);

/* The two halves of those. */
void load_driver(bool insist_on_fake);
void use_device(int ordinal);

#define CUDA .setup = start_cuda
#define FAKE_CUDA .setup = start_fake_cuda

/* For two processes whose devices may copy to each other, which the TCP variant leaves out. */
void start_sharing(role *me);
#define SHARING .setup = start_sharing, .apart = true

typedef enum {
    HOST,
    DEVICE,
    MANAGED,
    POOL,        /* stream-ordered memory, which has no context, from the pool that is not shared */
    SHARED_POOL, /* from a pool that is shared by descriptor */
    MAPPED,      /* by cuMemMap, with a handle for each GRANULE that is shared by descriptor */
    KINDS,

    /* The tests of every kind leave these out. */
    PRIVATE_MAPPED,
    FABRIC_MAPPED,
    FABRIC_POOL,
    DOUBLY_SHARED, /* mapped, and shared in either way */
} kind;

/* These leave no context current, so the library is always called as from a progress thread. */
void *allocate(kind where, size_t size); /* filled with UNTOUCHED, as is a guard beyond it */
void *allocate_pattern(kind where, size_t size, uint64_t seed);
void release(kind where, void *memory);
void *allocate_unfilled(kind where, size_t size); /* it has no guard either */
void replace_granule(kind where, void *granule);  /* maps other memory there */
void destroy_pools(void);                         /* the next allocation makes another */
void copy_bytes(void *to, const void *from, size_t size);
uint64_t read_number(const void *memory, size_t size);

void expect_pattern(const void *memory, size_t size, uint64_t seed);
void expect_untouched(const void *memory, size_t size);
void expect_only_pattern(const void *memory, size_t size, uint64_t seed); /* and then the guard */

/* On the test driver, checks that the library has left no copy running. */
void expect_no_copies(void);

/* The bytes that the test driver has copied to or from the host. */
size_t staged(void);

/* Checks that the only output is one warning that copies are staged, with `cause` in it. */
void expect_staging_warning(const char *cause);

/* The same for any number of causes, of which each may have been warned of once. */
void allow_staging_warnings(const char *const causes[]);
#define ALLOW_STAGING(...) allow_staging_warnings((const char *const[]){__VA_ARGS__, NULL})
#define BECAUSE_MANAGED "managed memory cannot be shared"
#define BECAUSE_POOL "pool has no shareable handle type"
#define BECAUSE_SCATTERED "a buffer is a vector"

ucs_status_ptr_t send_from(role *me, const void *memory, size_t size, ucp_tag_t tag);
ucs_status_ptr_t receive_into(role *me, void *memory, size_t size, ucp_tag_t tag);

/* Collective: one message, from a new buffer of one kind to a new buffer of another. */
void pass_message(role *me, kind from, kind to, size_t size);

/* The receiver's half of that. The sender must join a barrier, and then send. */
void take_message(role *me, kind to, size_t size, uint64_t seed);

#endif
