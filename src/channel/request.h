/*
 * A request: one operation, from the call that starts it to its completion.
 *
 * The application's handle points just past this structure, at its own area. The memory is the
 * pool's or the application's. In the second case it starts uninitialised, is aligned only as a
 * pointer is, and may be gone the moment the status is published.
 *
 * While the starting call is still running, completing a request only records its status. That
 * call then decides whether to report it by return value or by callback, so no protocol needs to
 * know whether it is finishing early.
 */
#ifndef FR_CHANNEL_REQUEST_H
#define FR_CHANNEL_REQUEST_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "base/id_table.h"
#include "base/list.h"
#include "channel/frame.h"
#include "mem/cursor.h"
#include "transport/ofi/remote.h"
#include "transport/shm/direct.h"

typedef struct fr_request fr_request;

typedef struct {
    fr_list *free; /* linked through `next` alone */
    struct fr_request_chunk *chunks;
    size_t stride;
    ucp_request_init_callback_t init;
    ucp_request_cleanup_callback_t cleanup;
    fr_id_table ids;
    bool silent; /* the worker is being destroyed: no more callbacks */
} fr_request_pool;

/* Which callback a request has, and which results. */
typedef enum {
    FR_REQUEST_SEND,
    FR_REQUEST_TAG_RECV,
    FR_REQUEST_AM_RECV,
    FR_REQUEST_STREAM_RECV,
} fr_request_kind;

enum {
    FR_REQUEST_STARTING = 1 << 0,
    FR_REQUEST_CALLBACK = 1 << 1,
    FR_REQUEST_LEGACY = 1 << 2,   /* the callback takes no user data */
    FR_REQUEST_EXTERNAL = 1 << 3, /* the memory is the application's */
    FR_REQUEST_RELEASED = 1 << 4, /* nobody holds the handle */
    FR_REQUEST_POSTED = 1 << 5,   /* an unmatched tagged receive */
    FR_REQUEST_INDEXED = 1 << 6,
    FR_REQUEST_SETTLED = 1 << 7, /* `result` stands, even if the connection now fails */
    FR_REQUEST_LENT = 1 << 8,    /* the peer may be writing into its buffer */
    FR_REQUEST_WAITALL = 1 << 9,
    FR_REQUEST_CLOSING = 1 << 10, /* a flush that need not wait for the link to connect */
    FR_REQUEST_INTERNAL = 1 << 11,
    FR_REQUEST_FLUSH = 1 << 12,

    /* What it must give back when it ends. */
    FR_REQUEST_HAS_ID = 1 << 13,
    FR_REQUEST_HAS_MEMORY = 1 << 14,
    FR_REQUEST_HAS_REGION = 1 << 15,
};

/* What the peer may say of a request. */
typedef enum {
    FR_AWAITS_NOTHING,
    FR_AWAITS_DONE,
    FR_AWAITS_DATA,  /* or a DONE that refuses */
    FR_AWAITS_TAKER, /* an offer: PULL, SHARE, LOAN or DONE */
    FR_AWAITS_LOAN,
    FR_AWAITS_RETURN,
} fr_awaited;

typedef enum {
    FR_STEP_WAITING,  /* nothing could be done */
    FR_STEP_HOLDING,  /* likewise, and those behind it must not overtake */
    FR_STEP_GOING,    /* something was done, and those behind it may have their turn too */
    FR_STEP_WORKED,   /* enough for this turn */
    FR_STEP_FINISHED, /* it has left the list, and anything else may have too */
} fr_step;

struct fr_request {
    _Atomic ucs_status_t status;
    bool unmatched; /* a synchronous send whose data was asked for ahead of its match */
    uint16_t flags;
    ucs_status_t result; /* a status not yet published */
    uint8_t kind;
    uint8_t awaits;
    bool continues;  /* another frame must follow this one: see fr_channel_submit_pieces() */
    bool has_frames; /* while queued: it is more than a marker */
    fr_request_pool *pool;
    fr_list node; /* in whichever one list it waits on */
    void (*callback)(void);
    void *user_data;
    ucp_tag_recv_info_t info; /* `length` serves every kind of receive */
    ucp_tag_t tag, mask;      /* here, so that a plain posted receive touches two cache lines */
    fr_cursor data;

    union {
        struct { /* a posted receive */
            uint64_t sequence;
            fr_list chain;
            unsigned group;
        };
        struct { /* on a connection */
            struct fr_channel *channel;
            uint64_t id;
            union {
                void (*next)(fr_request *request); /* once the frame is written */
                fr_step (*step)(fr_request *request);
            };
            fr_frame frame;
            fr_wire head;
            void *memory;
            /* These mean something once it has an id, and are given back with that. */
            fr_pin *pin;
            struct ucp_mem *lent_region;
            uint64_t loan_id;
            fr_list offer_node; /* in its connection's `offers` */
        };
    };
    union {
        struct { /* a rendezvous */
            uint64_t peer_id, peer_address;
            fr_direct_copy copy;
            uint64_t offered_at;
            size_t moved_to;   /* in a pipelined copy: how far the pieces had got... */
            uint64_t moved_at; /* ...at this time */
            uint64_t offer_number;
            uint8_t offer_flags;
        };
        struct { /* remote memory access, and requests made of parts */
            uint64_t rma_sequence;
            struct ucp_mem *region;
            unsigned parts_left;
            bool (*refill)(fr_request *request);
        };
        struct {                 /* each of these is a count of the connection's */
            uint64_t covers;     /* `rma_sent` when the application asked */
            uint64_t confirms;   /* and when the peer was asked */
            uint64_t reported;   /* `failures.reported` when the application asked */
            uint64_t last_offer; /* `offers_made`, likewise */
            uint64_t last_put;   /* `puts_delegated`, likewise */
            uint64_t bytes;      /* the link's `sent`, once all that it covers has been written */
        } flush;
        unsigned pass;       /* of progress, in which a receive answered its own worker */
        size_t element_size; /* a stream receive */
    };
};

static_assert(alignof(fr_request) == alignof(void *), "Realm aligns its requests no better");
static_assert(offsetof(fr_request, data.entry) <= (size_t)2 * FR_CACHE_LINE, "see `tag`");

/* The application's area follows, and in the pool it is aligned as malloc() would align it. */
#define FR_REQUEST_SIZE fr_align_up(sizeof(fr_request), alignof(max_align_t))

void fr_request_pool_init(fr_request_pool *pool, size_t user_size, ucp_request_init_callback_t init,
                          ucp_request_cleanup_callback_t cleanup);
void fr_request_pool_fini(fr_request_pool *pool);
bool fr_request_pool_grow(fr_request_pool *pool);
bool fr_request_pool_owns(const fr_request_pool *pool, const fr_request *request);

FR_INLINE void *fr_request_handle(fr_request *request)
{
    return (char *)request + FR_REQUEST_SIZE;
}

FR_INLINE fr_request *fr_request_of(void *handle)
{
    return (fr_request *)((char *)handle - FR_REQUEST_SIZE);
}

FR_INLINE fr_request *fr_request_at(fr_list *node)
{
    return fr_container_of(node, fr_request, node);
}

/* All but `pool`, which a pooled request keeps for life. */
FR_INLINE void fr_request_reset(fr_request *request, fr_request_kind kind, unsigned flags)
{
    atomic_store_explicit(&request->status, UCS_INPROGRESS, memory_order_relaxed);
    request->flags = (uint16_t)flags;
    request->result = UCS_OK;
    request->kind = (uint8_t)kind;
    request->awaits = FR_AWAITS_NOTHING;
    request->continues = false;
    request->info = (ucp_tag_recv_info_t){0};
    fr_cursor_span(&request->data, NULL, 0);
}

FR_INLINE fr_request *fr_request_pop(fr_request_pool *pool)
{
    fr_request *request = fr_request_at(pool->free);
    pool->free = request->node.next;
    return request;
}

/* Returns null if memory has run out. */
FR_INLINE fr_request *fr_request_get(fr_request_pool *pool, fr_request_kind kind, unsigned flags)
{
    if (fr_unlikely(!pool->free) && !fr_request_pool_grow(pool))
        return NULL;
    fr_request *request = fr_request_pop(pool);
    fr_request_reset(request, kind, flags);
    return request;
}

/* For the engine's own work. It goes back to the pool when it completes. */
static inline fr_request *fr_request_internal(fr_request_pool *pool)
{
    return fr_request_get(pool, FR_REQUEST_SEND, FR_REQUEST_INTERNAL | FR_REQUEST_RELEASED);
}

/* A pooled request stays marked as released, which makes a second release harmless. */
FR_INLINE void fr_request_put(fr_request *request)
{
    request->flags = FR_REQUEST_RELEASED;
    request->node.next = request->pool->free;
    request->pool->free = &request->node;
}

/* Acquire: pairs with fr_request_publish(), so that whoever sees the status sees the data. */
FR_INLINE ucs_status_t fr_request_status(const fr_request *request)
{
    return atomic_load_explicit(&request->status, memory_order_acquire);
}

FR_INLINE void fr_request_publish(fr_request *request, ucs_status_t status)
{
    atomic_store_explicit(&request->status, status, memory_order_release);
}

/* Gives the request an id by which the peer can name it. On failure, completes it. */
bool fr_request_name(fr_request *request);

/* Has the engine called when an internal request completes. */
void fr_request_on_completion(fr_request *request, ucp_send_nbx_callback_t callback, void *arg);

/*
 * A request made of internal ones completes, with the first failure among them, once they all have
 * and no more are coming. Adding a part returns null, and counts as a failure, without memory.
 */
void fr_request_begin_parts(fr_request *whole);
fr_request *fr_request_add_part(fr_request *whole);
void fr_request_end_parts(fr_request *whole);

void fr_request_clean_up(fr_request *request);

/* Publishes the status and runs the callback, after which the request must not be touched. */
void fr_request_call_back(fr_request *request, ucs_status_t status);

/* Ends a request that is on no list. May run the application, which may do anything. */
FR_INLINE void fr_request_complete(fr_request *request, ucs_status_t status)
{
    if (fr_unlikely(request->flags >= FR_REQUEST_HAS_ID || request->data.layout != FR_CONTIGUOUS))
        fr_request_clean_up(request);

    unsigned flags = request->flags;
    if ((flags & (FR_REQUEST_CALLBACK | FR_REQUEST_STARTING)) == FR_REQUEST_CALLBACK)
        fr_request_call_back(request, status);
    else
        fr_request_publish(request, status);
    if (flags & FR_REQUEST_RELEASED)
        fr_request_put(request);
}

/* Completes with `result`. Fits `next`, for a request that ends when its frame is written. */
void fr_request_finish(fr_request *request);

/* Makes the request's frame out of the first `head_length` bytes of its `head`. */
FR_INLINE void fr_request_set_frame(fr_request *request, size_t head_length, const void *body,
                                    size_t body_length, void (*next)(fr_request *))
{
    request->frame = (fr_frame){&request->head, head_length, body, body_length, false};
    request->next = next;
}

#endif
