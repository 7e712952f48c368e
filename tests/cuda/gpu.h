/* The tests' own use of the CUDA driver: the machine's if it has one, or else the test driver. */
#ifndef TESTS_CUDA_GPU_H
#define TESTS_CUDA_GPU_H

#include "fake.h"
#include "messages.h"

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define MEMBER(name, ...) cuda_result (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(MEMBER)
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

typedef enum {
    HOST,
    DEVICE,
    MANAGED,
    POOL, /* stream-ordered memory, which has no context and cannot be exported */
    KINDS,
} kind;

/* These leave no context current, so the library is always called as from a progress thread. */
void *allocate(kind where, size_t size); /* filled with UNTOUCHED, as is a guard beyond it */
void *allocate_pattern(kind where, size_t size, uint64_t seed);
void release(kind where, void *memory);
void copy_bytes(void *to, const void *from, size_t size);
uint64_t read_number(const void *memory, size_t size);

void expect_pattern(const void *memory, size_t size, uint64_t seed);
void expect_untouched(const void *memory, size_t size);
void expect_only_pattern(const void *memory, size_t size, uint64_t seed); /* and then the guard */

/* On the test driver, checks that the library has left no copy running. */
void expect_no_copies(void);

ucs_status_ptr_t send_from(role *me, const void *memory, size_t size, ucp_tag_t tag);
ucs_status_ptr_t receive_into(role *me, void *memory, size_t size, ucp_tag_t tag);

/* Collective: one message, from a new buffer of one kind to a new buffer of another. */
void pass_message(role *me, kind from, kind to, size_t size);

#endif
