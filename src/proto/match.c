#include "proto/match.h"

/* How far a list is walked before an index is worth having. */
enum {
    SHALLOW = 8
};

void fr_matcher_init(fr_matcher *matcher)
{
    matcher->posted.indexed_to = &matcher->posted.list;
    FR_LISTS_INIT(&matcher->posted.list, &matcher->posted.ungrouped, &matcher->unexpected.list);
}

void fr_matcher_fini(fr_matcher *matcher, fr_worker *worker)
{
    while (!fr_list_empty(&matcher->posted.list)) {
        fr_request *request = fr_request_at(matcher->posted.list.next);
        fr_posted_remove(&matcher->posted, request);
        fr_request_complete(request, UCS_ERR_CANCELED);
    }
    while (!fr_list_empty(&matcher->unexpected.list))
        fr_message_discard(worker, fr_list_pop(&matcher->unexpected.list, fr_message, node));
    fr_hash_fini(&matcher->posted.hash);
    for (unsigned slot = 0; slot < FR_MESSAGE_INDEXES; slot++)
        fr_hash_fini(&matcher->unexpected.indexes[slot].hash);
}

/* Posted receives share one hash table, in which each mask is a group. */

typedef struct {
    fr_list chain; /* first, so that a chain's node is its request's `state` */
    uint64_t sequence;
    unsigned group;
} index_entry;

static index_entry *entry_of(const fr_request *request)
{
    return FR_REQUEST_STATE(index_entry, request);
}

/* FR_MASK_GROUPS if there is no room for another mask. */
static unsigned group_for(fr_posted *posted, ucp_tag_t mask)
{
    unsigned vacant = posted->groups_used;
    for (unsigned group = 0; group < posted->groups_used; group++) {
        if (posted->groups[group].mask == mask)
            return group;
        if (!posted->groups[group].count)
            vacant = group;
    }
    if (vacant < FR_MASK_GROUPS) {
        posted->groups[vacant].mask = mask;
        posted->groups[vacant].count = 0;
        posted->groups_used += vacant == posted->groups_used;
    }
    return vacant;
}

static fr_list *posted_chain(fr_posted *posted, unsigned group, ucp_tag_t tag)
{
    if (group == FR_MASK_GROUPS)
        return &posted->ungrouped;
    return fr_hash_chain(&posted->hash, (tag & posted->groups[group].mask) + fr_mix(group));
}

/* Without memory for a larger table the old one serves; returns false if there is none. */
static bool index_posted(fr_posted *posted)
{
    size_t count = posted->indexed;
    for (fr_list *at = posted->indexed_to->next; at != &posted->list; at = at->next)
        count++;
    if (count > posted->hash.size && fr_hash_reset(&posted->hash, count)) {
        /* Not the oldest two: a wildcard receive may stand there for good. */
        const fr_request *last = fr_request_at(posted->list.prev);
        const fr_request *before = fr_request_at(last->node.prev);
        ucp_tag_t mask = last->mask & before->mask;
        fr_hash_find_counter(&posted->hash, before->tag & mask, last->tag & mask);
        posted->indexed_to = &posted->list;
        posted->groups_used = 0;
        fr_list_init(&posted->ungrouped);
    }
    if (!posted->hash.size)
        return false;

    for (fr_list *at = posted->indexed_to->next; at != &posted->list; at = at->next) {
        fr_request *request = fr_request_at(at);
        request->flags |= FR_REQUEST_INDEXED;
        entry_of(request)->sequence = posted->next_sequence++;
        entry_of(request)->group = group_for(posted, request->mask);
        if (entry_of(request)->group < FR_MASK_GROUPS)
            posted->groups[entry_of(request)->group].count++;
        fr_list_append(posted_chain(posted, entry_of(request)->group, request->tag),
                       &entry_of(request)->chain);
    }
    posted->indexed_to = posted->list.prev;
    posted->indexed = count;
    return true;
}

void fr_posted_unindex(fr_posted *posted, fr_request *request)
{
    posted->indexed--;
    fr_list_remove(&entry_of(request)->chain);
    if (entry_of(request)->group < FR_MASK_GROUPS)
        posted->groups[entry_of(request)->group].count--;
    if (posted->indexed_to == &request->node)
        posted->indexed_to = request->node.prev;
}

/* Chains are in posting order, so the first match in one is its oldest. */
static fr_request *older_match(fr_list *chain, ucp_tag_t tag, fr_request *best)
{
    fr_list_each (at, chain) {
        fr_request *request = fr_container_of(at, fr_request, state);
        if (best && entry_of(request)->sequence >= entry_of(best)->sequence)
            break;
        if (fr_tags_match(tag, request->tag, request->mask))
            return request;
    }
    return best;
}

static fr_request *look_up_posted(fr_posted *posted, ucp_tag_t tag)
{
    fr_request *best = NULL;
    for (unsigned group = 0; group < posted->groups_used; group++) {
        if (posted->groups[group].count)
            best = older_match(posted_chain(posted, group, tag), tag, best);
    }
    return older_match(&posted->ungrouped, tag, best);
}

fr_request *fr_posted_search(fr_posted *posted, ucp_tag_t tag)
{
    if (posted->indexed > SHALLOW && posted->indexed_to == posted->list.prev)
        return look_up_posted(posted, tag);

    unsigned depth = 0;
    fr_list_each (at, &posted->list) {
        fr_request *request = fr_request_at(at);
        if (fr_tags_match(tag, request->tag, request->mask))
            return request;
        if (++depth == SHALLOW && index_posted(posted))
            return look_up_posted(posted, tag);
    }
    return NULL;
}

/* Unexpected messages have a table for each of the masks most recently searched with. */

static unsigned slot_for(const fr_unexpected *unexpected, ucp_tag_t mask)
{
    unsigned stalest = 0;
    for (unsigned slot = 0; slot < FR_MESSAGE_INDEXES; slot++) {
        const struct fr_message_index *index = &unexpected->indexes[slot];
        if (index->hash.size && index->mask == mask)
            return slot;
        if (index->last_used < unexpected->indexes[stalest].last_used)
            stalest = slot;
    }
    return stalest;
}

static bool index_messages(fr_unexpected *unexpected, unsigned slot, ucp_tag_t mask)
{
    struct fr_message_index *index = &unexpected->indexes[slot];
    if ((index->mask != mask || unexpected->count > index->hash.size) &&
        fr_hash_reset(&index->hash, unexpected->count)) {
        fr_list *oldest = unexpected->list.next;
        fr_hash_find_counter(&index->hash, fr_message_at(oldest)->tag & mask,
                             fr_message_at(oldest->next)->tag & mask);
        index->mask = mask;
        index->indexed_to = &unexpected->list;
    }
    if (index->mask != mask || !index->hash.size)
        return false;

    for (fr_list *at = index->indexed_to->next; at != &unexpected->list; at = at->next) {
        fr_message *message = fr_message_at(at);
        message->indexed |= 1U << slot;
        fr_list_append(fr_hash_chain(&index->hash, message->tag & mask), &message->chains[slot]);
    }
    index->indexed_to = unexpected->list.prev;
    index->last_used = ++unexpected->searches;
    return true;
}

void fr_unexpected_unindex(fr_unexpected *unexpected, fr_message *message)
{
    for (unsigned slot = 0; slot < FR_MESSAGE_INDEXES; slot++) {
        if (!(message->indexed & 1U << slot))
            continue;
        fr_list_remove(&message->chains[slot]);
        if (unexpected->indexes[slot].indexed_to == &message->node)
            unexpected->indexes[slot].indexed_to = message->node.prev;
    }
    message->indexed = 0;
}

static fr_message *look_up_message(fr_unexpected *unexpected, unsigned slot, ucp_tag_t tag)
{
    const struct fr_message_index *index = &unexpected->indexes[slot];
    fr_list *chain = fr_hash_chain(&index->hash, tag & index->mask);
    fr_list_each (at, chain) {
        fr_message *message = fr_container_of(at - slot, fr_message, chains);
        if (fr_tags_match(message->tag, tag, index->mask))
            return message;
    }
    return NULL;
}

fr_message *fr_unexpected_search(fr_unexpected *unexpected, ucp_tag_t tag, ucp_tag_t mask)
{
    unsigned depth = 0;
    fr_list_each (at, &unexpected->list) {
        if (fr_tags_match(fr_message_at(at)->tag, tag, mask))
            return fr_message_at(at);
        if (++depth != SHALLOW)
            continue;
        unsigned slot = slot_for(unexpected, mask);
        if (index_messages(unexpected, slot, mask))
            return look_up_message(unexpected, slot, tag);
    }
    return NULL;
}
