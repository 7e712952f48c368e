#include "transport/tcp/resend.h"

#include <stdlib.h>

#include "base/copy.h"

/* The small size keeps a link that has sent a few words from holding a large block. */
#define SMALL_BLOCK ((size_t)960)
#define LARGE_BLOCK (64 * FR_KIB)

enum {
    MOST_SPARE_BLOCKS = 64
};

typedef struct {
    fr_list node, borrowed_node;
    uint64_t offset;
    size_t length;
    size_t capacity; /* of `bytes`; zero if `data` is borrowed */
    const char *data;
    char bytes[];
} span;

static span *span_at(const fr_list *node)
{
    return fr_container_of(node, span, node);
}

void fr_resend_pool_empty(fr_resend_pool *pool)
{
    for (; pool->count; pool->count--)
        free(fr_list_pop(&pool->blocks, span, node));
}

void fr_resend_init(fr_resend_queue *queue, fr_resend_pool *pool)
{
    *queue = (fr_resend_queue){.pool = pool};
    FR_LISTS_INIT(&queue->spans, &queue->borrowed);
}

/* Makes an empty span in front of `place`. */
static span *insert(fr_resend_queue *queue, fr_list *place, uint64_t offset, size_t capacity)
{
    fr_resend_pool *pool = queue->pool;
    bool reuses = capacity == LARGE_BLOCK && pool->count;
    pool->count -= reuses;
    span *made = reuses ? fr_list_pop(&pool->blocks, span, node) : malloc(sizeof *made + capacity);
    if (made) {
        *made = (span){.offset = offset, .capacity = capacity, .data = made->bytes};
        fr_list_append(place, &made->node);
    }
    return made;
}

/* The pool is a stack, since the block that was used last is the likeliest to be in the cache. */
static void discard(fr_resend_queue *queue, span *old)
{
    fr_list_remove(&old->node);
    if (!old->capacity)
        fr_list_remove(&old->borrowed_node);
    if (old->capacity == LARGE_BLOCK && queue->pool->count < MOST_SPARE_BLOCKS) {
        fr_list_insert_after(&queue->pool->blocks, &old->node);
        queue->pool->count++;
    } else {
        free(old);
    }
}

void fr_resend_forget_before(fr_resend_queue *queue, uint64_t offset)
{
    queue->start = fr_max(queue->start, offset);
    fr_list_each_safe (at, &queue->spans) {
        if (span_at(at)->offset + span_at(at)->length > offset)
            break;
        discard(queue, span_at(at));
    }
}

/* The block in front of `place`, if there is one. */
static span *block_before(const fr_resend_queue *queue, const fr_list *place)
{
    return place->prev != &queue->spans && span_at(place->prev)->capacity ? span_at(place->prev)
                                                                          : NULL;
}

bool fr_resend_would_grow(const fr_resend_queue *queue, size_t length)
{
    const span *last = block_before(queue, &queue->spans);
    return length > (last ? last->capacity - last->length : SMALL_BLOCK);
}

static bool copy_in(fr_resend_queue *queue, fr_list *place, uint64_t offset, const char *data,
                    size_t length)
{
    for (span *block = block_before(queue, place); length;) {
        if (!block || block->length == block->capacity)
            block = insert(queue, place, offset,
                           block || length > SMALL_BLOCK ? LARGE_BLOCK : SMALL_BLOCK);
        if (!block)
            return false;
        size_t piece = fr_min(length, block->capacity - block->length);
        fr_copy(block->bytes + block->length, data, piece);
        block->length += piece;
        offset += piece;
        data += piece;
        length -= piece;
    }
    return true;
}

static bool borrow_in(fr_resend_queue *queue, uint64_t offset, const char *data, size_t length)
{
    span *made = insert(queue, &queue->spans, offset, 0);
    if (made) {
        made->data = data;
        made->length = length;
        fr_list_append(&queue->borrowed, &made->borrowed_node);
    }
    return made;
}

bool fr_resend_keep(fr_resend_queue *queue, uint64_t offset, const void *data, size_t length,
                    bool borrow)
{
    uint64_t from = fr_max(offset, queue->start), end = offset + length;
    if (from >= end)
        return true;
    const char *rest = (const char *)data + (from - offset);
    bool kept = borrow ? borrow_in(queue, from, rest, end - from)
                       : copy_in(queue, &queue->spans, from, rest, end - from);
    if (!kept)
        fr_resend_forget_before(queue, end);
    return kept;
}

bool fr_resend_borrows_before(const fr_resend_queue *queue, uint64_t offset)
{
    return !fr_list_empty(&queue->borrowed) &&
           fr_list_first(&queue->borrowed, span, borrowed_node)->offset < offset;
}

void fr_resend_copy_borrowed(fr_resend_queue *queue, uint64_t offset)
{
    while (fr_resend_borrows_before(queue, offset)) {
        span *old = fr_list_pop(&queue->borrowed, span, borrowed_node);
        uint64_t from = fr_max(old->offset, queue->start), end = old->offset + old->length;
        if (copy_in(queue, &old->node, from, old->data + (from - old->offset), end - from))
            discard(queue, old);
        else
            fr_resend_forget_before(queue, end);
    }
}

unsigned fr_resend_gather(const fr_resend_queue *queue, uint64_t offset, struct iovec *parts,
                          unsigned limit)
{
    unsigned count = 0;
    fr_assert(offset >= queue->start);
    for (const fr_list *at = queue->spans.next; at != &queue->spans && count < limit;
         at = at->next) {
        const span *each = span_at(at);
        uint64_t skip = offset - fr_min(offset, each->offset);
        if (skip < each->length)
            parts[count++] = (struct iovec){(char *)each->data + skip, each->length - skip};
    }
    return count;
}
