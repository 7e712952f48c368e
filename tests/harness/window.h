/* Memory that every role maps and offers to the role before it. */
#ifndef HARNESS_WINDOW_H
#define HARNESS_WINDOW_H

#include "harness.h"

enum {
    ORIGIN = 0,
    TARGET = 1
};

#define REMOTE_MEMORY (UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64)

typedef enum {
    ALLOCATED,
    USER_MEMORY,
    MEMORY_KINDS
} memory_kind;

typedef struct {
    ucp_mem_h handle;
    void *local;
    size_t size;

    uint64_t remote; /* the peer's window, reached through me->ep */
    ucp_rkey_h rkey;
    const void *packed_rkey;
    size_t packed_length;
} window;

ucp_mem_h map_memory(role *me, void *address, size_t size, unsigned flags);

/* These three are collective. A window starts out filled with UNTOUCHED. */
window open_window(role *me, memory_kind kind, size_t size);
window share_memory(role *me, ucp_mem_h handle);
void close_window(role *me, window *shared);

ucs_status_ptr_t start_put(role *me, const window *to, size_t offset, const void *data,
                           size_t size);
ucs_status_ptr_t start_get(role *me, const window *from, size_t offset, void *data, size_t size);
void flush_endpoint(role *me);

/* Lets go of an operation that a later flush will cover. */
void abandon(ucs_status_ptr_t operation);

#endif
