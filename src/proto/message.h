/* Something that has arrived before the application asked for it, and the memory it waits in. */
#ifndef FR_PROTO_MESSAGE_H
#define FR_PROTO_MESSAGE_H

#include "worker/endpoint.h"

/* How many different masks can have the unexpected messages indexed at once. */
#define FR_MESSAGE_INDEXES 4

/* Capacities are powers of two from 64 bytes to 256 KiB. */
#define FR_MESSAGE_CLASSES 13

typedef struct ucp_recv_desc {
    fr_list node;
    ucp_tag_t tag;
    size_t length;
    fr_channel *channel; /* held; null if nothing is owed to the sender */
    uint64_t peer_id;    /* not zero while the sender awaits an answer */
    uint64_t peer_address;
    uint64_t seen_at; /* by a survey, or zero */
    uint8_t type;     /* of the frame that brought it */
    uint8_t wire_flags;
    uint8_t size_class;
    uint8_t indexed; /* a bit for each of `chains` in use */
    bool is_rts;     /* its data is still the sender's, and `data` begins with an fr_kept_rts */
    uint16_t review; /* of its channel's backlog, when it arrived */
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

/* The data of a kept RTS, fetched before the application has asked for it: see backlog.h. */
typedef struct {
    ucs_status_t status;        /* of the fetch */
    bool kept;                  /* by its message. If not, it is freed when the fetch ends. */
    struct fr_request *receive; /* that matched the message during the fetch, or null */
    fr_channel *channel;
    uint64_t sync_id; /* of a sender that waits to hear of the match, or zero */
    size_t length;
    char data[];
} fr_prefetch;

typedef struct {
    fr_list node;          /* in its channel's backlog, until it is taken up or fetched */
    fr_prefetch *prefetch; /* or null */
} fr_kept_rts;

static inline fr_kept_rts *fr_message_rts(fr_message *message)
{
    return (fr_kept_rts *)message->data;
}

/* A worker's part. */
typedef struct {
    fr_list *free[FR_MESSAGE_CLASSES]; /* a bounded cache, since malloc is slow at large sizes */
    size_t free_bytes;
    fr_list handed_out; /* the messages that the application holds */
} fr_message_store;

/* Returns a message that is on no list and tied to no channel, or null. */
fr_message *fr_message_alloc(fr_worker *worker, size_t capacity);

/* Ties a message, whose length is set, to the channel that brought it. */
void fr_message_keep(fr_message *message, fr_channel *channel, uint64_t peer_id);

/* Notes that the application holds a message, so that it is freed with the worker at the latest. */
void fr_message_hand_out(fr_worker *worker, fr_message *message);

/* Frees a message that is on no list. Its sender has been answered, if it was waiting. */
void fr_message_discard(fr_worker *worker, fr_message *message);

void fr_message_store_fini(fr_worker *worker);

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
