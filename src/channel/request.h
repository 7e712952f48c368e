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

#include <stdalign.h>

#include "base/id_table.h"
#include "base/list.h"
#include "channel/frame.h"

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
    FR_REQUEST_POSTED = 1 << 5,   /* an unmatched tagged receive... */
    FR_REQUEST_INDEXED = 1 << 6,  /* ...that is in the hash index too */
    FR_REQUEST_WAITALL = 1 << 7,  /* a stream receive that only a full buffer completes */
    FR_REQUEST_INTERNAL = 1 << 8, /* the engine's own */

    /* How its channel treats it. */
    FR_REQUEST_DECIDED = 1 << 9,  /* `result` is final, even if the channel now fails */
    FR_REQUEST_SHARED = 1 << 10,  /* the peer has been invited to copy to or from its buffer */
    FR_REQUEST_FLUSH = 1 << 11,   /* one that has a question for the peer, or may come to have */
    FR_REQUEST_CLOSING = 1 << 12, /* a flush that need not wait for the link to connect */
    FR_REQUEST_BARRIER = 1 << 13, /* see barrier.h */
    FR_REQUEST_PASSES_BARRIER = 1 << 14,
    FR_REQUEST_READS_REGION = 1 << 15, /* see region_reply.h */
    FR_REQUEST_HOLDS_QUEUE = 1 << 16,  /* see fr_channel_submit_work() */
    FR_REQUEST_FETCH = 1 << 17,        /* a get or a fetching atomic, which flushes must know of */
    FR_REQUEST_ONE_OF_MANY = 1 << 18,  /* an access that may be gathered: see proto/batch.h */

    /* For proto/survey.c. */
    FR_REQUEST_SEEN = 1 << 19,          /* it has a `seen_at` */
    FR_REQUEST_TAGGED = 1 << 20,        /* a send that has a `tag` */
    FR_REQUEST_LACKED_CREDIT = 1 << 21, /* and so went by rendezvous */

    /* What it must give back when it ends. These are the highest, so one comparison tests them. */
    FR_REQUEST_HAS_ID = 1 << 22,
    FR_REQUEST_HAS_MEMORY = 1 << 23,
    FR_REQUEST_HAS_REGION = 1 << 24,
    FR_REQUEST_HAS_REGISTRATION = 1 << 25,
    FR_REQUEST_HAS_KEY = 1 << 26,
};

/* What one step of a request has come to: see fr_channel_work(). */
typedef enum {
    FR_STEP_WAITING,  /* nothing could be done */
    FR_STEP_BLOCKING, /* likewise, and those behind it must not overtake */
    FR_STEP_GOING,    /* something was done, and those behind it may have their turn too */
    FR_STEP_WORKED,   /* enough for this turn */
    FR_STEP_FINISHED, /* it has left the list, and anything else may have too */
} fr_step;

#define FR_REQUEST_STATE_SIZE 72

struct fr_request {
    _Atomic ucs_status_t status;
    ucs_status_t result; /* a status not yet published */
    uint8_t kind;
    uint8_t awaits;  /* the type of the frame that it waits for now, or zero */
    bool continues;  /* another frame must follow this one: see fr_channel_submit_pieces() */
    bool has_frames; /* while queued: it is more than a marker */
    uint8_t expects; /* the type of the frame that will answer this one */
    uint32_t flags;
    fr_request_pool *pool;
    fr_list node; /* in whichever one list it waits on */
    void (*callback)(void);
    void *user_data;
    ucp_tag_recv_info_t info; /* `length` serves every kind of receive */
    ucp_tag_t tag, mask;      /* not in `state`, so that a posted receive touches two cache lines */
    fr_cursor data;

    /* It belongs to the protocol that has the request at present: see FR_REQUEST_STATE(). */
    union {
        alignas(uint64_t) char state[FR_REQUEST_STATE_SIZE];
        unsigned parts_left; /* see fr_request_begin_parts() */
    };

    uint64_t seen_at;

    /* The rest means something only on a channel. */
    struct fr_channel *channel;
    union {
        void (*next)(fr_request *request); /* once the frame is written, or the copy made */
        fr_step (*step)(fr_request *request);
    };
    bool (*refill)(fr_request *request);
    fr_frame frame;
    fr_head head;
    uint64_t number;   /* among the channel's accesses, or its rendezvous sends: see flush.h */
    fr_list send_node; /* among those sends; it is valid with the id */

    /* Each is valid with its FR_REQUEST_HAS_* flag. */
    uint64_t id;
    void *memory;
    union {
        fr_region *region;
        fr_rkey *key;
    };
    fr_registration *registration;
};

/* The request's `state` as a protocol's own type, which must fit. It starts uninitialised. */
#define FR_REQUEST_STATE(type, request) \
    ((void)sizeof(char[FR_REQUEST_STATE_SIZE + 1 - sizeof(type)]), (type *)(request)->state)

static_assert(alignof(fr_request) == alignof(void *), "callers may align theirs only so far");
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
    request->flags = flags;
    request->result = UCS_OK;
    request->kind = (uint8_t)kind;
    request->awaits = 0;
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
bool fr_request_assign_id(fr_request *request);

/* Has the engine called when an internal request completes. */
void fr_request_on_completion(fr_request *request, ucp_send_nbx_callback_t callback, void *arg);

/*
 * A request made of internal ones completes, with the first failure among them, once they all have
 * and no more are coming. Adding a part returns null, and counts as a failure, without memory.
 */
void fr_request_begin_parts(fr_request *whole);
fr_request *fr_request_add_part(fr_request *whole);
void fr_request_end_parts(fr_request *whole);

/* For fr_request_complete(). */
void fr_request_clean_up(fr_request *request);

/* Publishes the status and runs the callback, after which the request must not be touched. */
void fr_request_call_back(fr_request *request, ucs_status_t status);

/* Ends a request that is on no list. May run the application, which may do anything. */
FR_INLINE void fr_request_complete(fr_request *request, ucs_status_t status)
{
    fr_assert(status != UCS_INPROGRESS && !(request->flags & FR_REQUEST_POSTED));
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

/* For a send: all of its data in one piece. On failure, completes it. */
FR_INLINE bool fr_request_take_all(fr_request *request, const void **data)
{
    bool taken = fr_cursor_take_all(&request->data, data);
    if (!taken)
        fr_request_complete(request, request->data.status);
    return taken;
}

/* For a receive: where a message of this length goes. Nowhere, if it does not fit. */
FR_INLINE fr_cursor *fr_request_bind(fr_request *request, size_t length)
{
    request->info.length = length;
    if (length > request->data.length) {
        request->result = UCS_ERR_MESSAGE_TRUNCATED;
        return NULL;
    }
    fr_cursor_expect(&request->data, length);
    return &request->data;
}

/* The same for a message that is all here, which is copied. Sets `result`. */
FR_INLINE void fr_request_fill(fr_request *request, const void *data, size_t length)
{
    if (!fr_request_bind(request, length))
        return;
    fr_cursor_write(&request->data, data, length);
    request->result = request->data.status;
}

/* Makes the request's frame out of a body and the first `head_length` bytes of its `head`. */
FR_INLINE void fr_request_set_body(fr_request *request, size_t head_length, const void *body,
                                   size_t body_length)
{
    request->frame = (fr_frame){&request->head, head_length, body, body_length, 0};
}

/* The same, copying the head first. */
FR_INLINE void fr_request_set_frame(fr_request *request, const void *head, size_t head_length,
                                    const void *body, size_t body_length)
{
    fr_assert(head_length <= sizeof request->head);
    memcpy(&request->head, head, head_length);
    fr_request_set_body(request, head_length, body, body_length);
}

/* A marker sends nothing. It takes a place in the queue, to learn when all before it has gone. */
FR_INLINE void fr_request_set_marker(fr_request *request)
{
    fr_request_set_body(request, 0, NULL, 0);
}

#endif
