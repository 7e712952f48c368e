#include <stdlib.h>

#include "proto/state.h"

#define SMALLEST ((size_t)64)
#define CACHE_LIMIT (2 * FR_MIB)

/* Room for a mark, so that a power of two of data does not spill into the next class. */
#define SLACK ((size_t)16)

static size_t class_size(unsigned size_class)
{
    return sizeof(fr_message) + (SMALLEST << size_class) + SLACK;
}

static unsigned class_of(size_t capacity)
{
    if (capacity <= SMALLEST + SLACK)
        return 0;
    return (unsigned)fr_min(64 - (size_t)__builtin_clzl((capacity - SLACK - 1) / SMALLEST),
                            FR_MESSAGE_CLASSES);
}

inline fr_message *fr_message_alloc(fr_worker *worker, size_t capacity)
{
    fr_message_store *cache = &fr_worker_state_of(worker)->messages;
    unsigned size_class = class_of(capacity);
    fr_message *message;
    if (size_class == FR_MESSAGE_CLASSES) {
        message = capacity < PTRDIFF_MAX / 2 ? malloc(sizeof *message + capacity) : NULL;
    } else if (cache->free[size_class]) {
        message = fr_message_at(cache->free[size_class]);
        cache->free[size_class] = message->node.next;
        cache->free_bytes -= class_size(size_class);
    } else {
        message = malloc(class_size(size_class));
    }
    if (!message)
        return NULL;
    fr_list_init(&message->node);
    message->channel = NULL;
    message->peer_id = message->seen_at = 0;
    message->size_class = (uint8_t)size_class;
    message->indexed = 0;
    message->is_rts = false;
    return message;
}

static void free_message(fr_message_store *cache, fr_message *message)
{
    unsigned size_class = message->size_class;
    if (size_class == FR_MESSAGE_CLASSES || cache->free_bytes > CACHE_LIMIT) {
        free(message);
        return;
    }
    message->node.next = cache->free[size_class];
    cache->free[size_class] = &message->node;
    cache->free_bytes += class_size(size_class);
}

void fr_message_keep(fr_message *message, fr_channel *channel, uint64_t peer_id)
{
    message->channel = channel;
    message->peer_id = peer_id;
    channel->holders++;
    channel->unanswered += peer_id != 0;
    fr_backlog_enter(message);
}

void fr_message_hand_out(fr_worker *worker, fr_message *message)
{
    fr_list_append(&fr_worker_state_of(worker)->messages.handed_out, &message->node);
}

void fr_message_discard(fr_worker *worker, fr_message *message)
{
    fr_channel *channel = message->channel;
    bool was_unanswered = message->peer_id;
    if (channel)
        fr_backlog_leave(message);
    free_message(&fr_worker_state_of(worker)->messages, message);
    if (!channel)
        return;
    if (was_unanswered) {
        channel->unanswered--;
        fr_channel_check_idle(channel);
    }
    fr_channel_drop(channel);
}

void fr_message_store_fini(fr_worker *worker)
{
    fr_message_store *cache = &fr_worker_state_of(worker)->messages;
    while (!fr_list_empty(&cache->handed_out))
        fr_message_discard(worker, fr_list_pop(&cache->handed_out, fr_message, node));
    for (unsigned size_class = 0; size_class < FR_MESSAGE_CLASSES; size_class++) {
        for (fr_list *node = cache->free[size_class], *next; node; node = next) {
            next = node->next;
            free(fr_message_at(node));
        }
    }
}

void fr_message_mark(fr_message *message, void *data)
{
    void *way_back = message;
    memcpy((char *)data - sizeof way_back, &way_back, sizeof way_back);
}

fr_message *fr_message_marked(const void *data)
{
    void *way_back;
    memcpy(&way_back, (const char *)data - sizeof way_back, sizeof way_back);
    return way_back;
}
