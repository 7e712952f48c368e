/*
 * Tag matching: posted receives on one side, unexpected messages on the other.
 *
 * Each side is a list in order of arrival, and the match is nearly always at its front. Only a
 * search that gets deep builds a hash index, and only over what is not yet indexed: so shallow
 * queues pay nothing, and deep ones constant time. Tags are hashed under the masks actually in
 * use, which makes wildcard receives as quick as exact ones.
 */
#ifndef FR_PROTO_MATCH_H
#define FR_PROTO_MATCH_H

#include "base/hash.h"
#include "proto/message.h"

/* Receives with masks beyond this many are searched one by one. */
#define FR_MASK_GROUPS 16

typedef struct {
    fr_list list;
    size_t indexed;
    uint64_t next_sequence;
    fr_list *indexed_to; /* the last node in the index, or the head */
    fr_hash hash;
    fr_list ungrouped;
    struct {
        ucp_tag_t mask;
        size_t count;
    } groups[FR_MASK_GROUPS];
    unsigned groups_used;
} fr_posted;

typedef struct {
    fr_list list;
    size_t count;
    uint64_t searches;
    struct fr_message_index {
        ucp_tag_t mask;
        uint64_t last_used;
        fr_list *indexed_to;
        fr_hash hash;
    } indexes[FR_MESSAGE_INDEXES];
} fr_unexpected;

typedef struct {
    fr_posted posted;
    fr_unexpected unexpected;
    unsigned failed_probes; /* a program that probes in vain is waiting for something */
    struct {                /* the last of those */
        ucp_tag_t tag, mask;
        uint64_t since; /* see survey.c */
        unsigned past;  /* `failed_probes` at the last success or periodic survey */
    } probe;
} fr_matcher;

void fr_matcher_init(fr_matcher *matcher);

/* Cancels the posted receives, and discards the unexpected messages. */
void fr_matcher_fini(fr_matcher *matcher, fr_worker *worker);

FR_INLINE bool fr_tags_match(ucp_tag_t tag, ucp_tag_t wanted, ucp_tag_t mask)
{
    return ((tag ^ wanted) & mask) == 0;
}

fr_request *fr_posted_search(fr_posted *posted, ucp_tag_t tag);
void fr_posted_unindex(fr_posted *posted, fr_request *request);

FR_INLINE void fr_posted_add(fr_posted *posted, fr_request *request, ucp_tag_t tag, ucp_tag_t mask)
{
    request->tag = tag;
    request->mask = mask;
    request->flags |= FR_REQUEST_POSTED;
    fr_list_append(&posted->list, &request->node);
}

/* Only for a request that is not in the index. */
FR_INLINE void fr_posted_unlink(fr_request *request)
{
    request->flags &= ~(uint32_t)(FR_REQUEST_POSTED | FR_REQUEST_INDEXED);
    fr_list_remove(&request->node);
}

FR_INLINE void fr_posted_remove(fr_posted *posted, fr_request *request)
{
    if (fr_unlikely(request->flags & FR_REQUEST_INDEXED))
        fr_posted_unindex(posted, request);
    fr_posted_unlink(request);
}

/* Removes and returns the oldest receive that a message with this tag satisfies, or null. */
FR_INLINE fr_request *fr_posted_take(fr_posted *posted, ucp_tag_t tag)
{
    if (fr_list_empty(&posted->list))
        return NULL;
    fr_request *request = fr_request_at(posted->list.next);
    if (fr_unlikely(!fr_tags_match(tag, request->tag, request->mask)))
        request = fr_posted_search(posted, tag);
    if (request)
        fr_posted_remove(posted, request);
    return request;
}

fr_message *fr_unexpected_search(fr_unexpected *unexpected, ucp_tag_t tag, ucp_tag_t mask);
void fr_unexpected_unindex(fr_unexpected *unexpected, fr_message *message);

FR_INLINE void fr_unexpected_add(fr_unexpected *unexpected, fr_message *message)
{
    fr_list_append(&unexpected->list, &message->node);
    unexpected->count++;
}

FR_INLINE void fr_unexpected_remove(fr_unexpected *unexpected, fr_message *message)
{
    if (fr_unlikely(message->indexed))
        fr_unexpected_unindex(unexpected, message);
    fr_list_detach(&message->node);
    unexpected->count--;
}

/* The oldest message of all, if it satisfies such a receive; or null. */
FR_INLINE fr_message *fr_unexpected_oldest_if(fr_unexpected *unexpected, ucp_tag_t tag,
                                              ucp_tag_t mask)
{
    if (fr_list_empty(&unexpected->list))
        return NULL;
    fr_message *oldest = fr_message_at(unexpected->list.next);
    return fr_tags_match(oldest->tag, tag, mask) ? oldest : NULL;
}

/* The oldest message that satisfies such a receive, or null. */
FR_INLINE fr_message *fr_unexpected_find(fr_unexpected *unexpected, ucp_tag_t tag, ucp_tag_t mask)
{
    fr_message *oldest = fr_unexpected_oldest_if(unexpected, tag, mask);
    return oldest || fr_list_empty(&unexpected->list) ? oldest
                                                      : fr_unexpected_search(unexpected, tag, mask);
}

/* The same for a program that only asks, which is noted. */
FR_INLINE fr_message *fr_matcher_probe(fr_matcher *matcher, ucp_tag_t tag, ucp_tag_t mask)
{
    fr_message *message = fr_unexpected_find(&matcher->unexpected, tag, mask);
    if (message) {
        matcher->probe.since = 0;
        matcher->probe.past = matcher->failed_probes;
        return message;
    }
    matcher->failed_probes++;
    matcher->probe.tag = tag;
    matcher->probe.mask = mask;
    return NULL;
}

#endif
