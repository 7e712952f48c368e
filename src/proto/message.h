/* Something that has arrived before the application asked for it, and the memory it waits in. */
#ifndef FR_PROTO_MESSAGE_H
#define FR_PROTO_MESSAGE_H

#include <stdalign.h>
#include <ucp/api/ucp.h>

#include "base/list.h"

/* How many different masks can have the unexpected messages indexed at once. */
#define FR_MESSAGE_INDEXES 4

/* Capacities are powers of two from 64 bytes to 256 KiB. */
#define FR_MESSAGE_CLASSES 13

typedef struct ucp_recv_desc {
    fr_list node;
    ucp_tag_t tag;
    size_t length;
    struct fr_channel *channel; /* held; null if nothing is owed to the sender */
    uint64_t peer_id;           /* not zero while the sender awaits an answer */
    uint64_t peer_address;
    uint8_t type; /* of the frame that brought it */
    uint8_t wire_flags;
    uint8_t size_class;
    uint8_t indexed; /* a bit for each of `chains` in use */
    bool offered;    /* its data is still the sender's, and `data` begins with an fr_kept_offer */
    uint16_t review; /* of its connection's backlog, when it arrived */
    union {
        fr_list chains[FR_MESSAGE_INDEXES];
        size_t consumed; /* of a stream's bytes */
        struct {         /* an active message */
            size_t header_length;
            bool in_handler, given_back;
        };
    };
    alignas(16) char data[];
} fr_message;

/* An offer's data, fetched before the application has asked for it: see proto/backlog.h. */
typedef struct {
    ucs_status_t status;        /* of the fetch */
    bool kept;                  /* by its message. If not, it is freed when the fetch ends. */
    struct fr_request *receive; /* that matched the message during the fetch, or null */
    struct fr_channel *channel;
    uint64_t sync_id; /* of a sender that waits to hear of the match, or zero */
    size_t length;
    char data[];
} fr_prefetch;

typedef struct {
    fr_list node;          /* in its connection's backlog, until it is taken up or fetched */
    fr_prefetch *prefetch; /* or null */
} fr_kept_offer;

static inline fr_kept_offer *fr_message_offer(fr_message *message)
{
    return (fr_kept_offer *)message->data;
}

/* Keeps a bounded amount of freed memory, since malloc is slow at large sizes. Starts as zeros. */
typedef struct {
    fr_list *free[FR_MESSAGE_CLASSES];
    size_t bytes;
} fr_message_cache;

/* Returns a message that is on no list and owes nothing, or null. */
fr_message *fr_message_alloc(fr_message_cache *cache, size_t capacity);

/* Only the memory: fr_channel_discard() also settles with the sender. */
void fr_message_free(fr_message_cache *cache, fr_message *message);

void fr_message_cache_fini(fr_message_cache *cache);

static inline fr_message *fr_message_at(fr_list *node)
{
    return fr_container_of(node, fr_message, node);
}

/*
 * The application hands back only a data pointer. Marking it stores the way back in the eight
 * bytes before it, which the caller must have set aside.
 */
void fr_message_mark(fr_message *message, void *data);
fr_message *fr_message_marked(const void *data);

#endif
