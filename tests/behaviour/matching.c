/*
 * Random sends, receives, probes and cancellations, checked against a model of two plain lists.
 *
 * Both roles draw the same script from the seed. The sender sends a batch only when asked, and ends
 * it with a marker, so the receiver always knows what has arrived.
 */
#include "messages.h"

#include <string.h>

enum {
    MAX_MASKS = 40,
    MAX_BATCH = 64
};

/* Only markers have this bit, and every mask compares it. */
#define MARKER UCS_BIT(62)

typedef struct {
    uint64_t seed;
    size_t tags; /* how many different ones are in use */
    size_t masks;
    size_t depth; /* how long each queue grows before it is drained */
    size_t rounds;
} scenario;

typedef struct {
    ucp_tag_t tag, mask;
    size_t size;
    transfer receiving;
} entry;

typedef struct {
    entry *entries; /* oldest first */
    size_t length;
} queue;

typedef struct {
    role *me;
    scenario plan;
    uint64_t traffic, choices; /* random states: the first is shared with the sender */
    ucp_tag_t masks[MAX_MASKS];
    queue posted, unexpected;
} model;

/* Tags differ in three distant fields, as an MPI's do. */
static ucp_tag_t draw_tag(uint64_t *state, size_t tags)
{
    uint64_t index = random_below(state, tags);
    return (index & 7) | (index >> 3 & 7) << 20 | (index >> 6 & 0xffff) << 40 | (index & 1) << 63;
}

/* The size tells apart messages with one tag. */
static entry draw_message(uint64_t *state, size_t tags)
{
    size_t limit = random_below(state, 50) == 0 ? 40 * KIB : 300;
    size_t size = random_below(state, limit);
    return (entry){.tag = draw_tag(state, tags), .size = size};
}

static void draw_masks(model *m)
{
    const ucp_tag_t fields = 7 | 7 << 20 | (ucp_tag_t)0x3f << 40 | UCS_BIT(63);
    m->masks[0] = EXACT;
    m->masks[1] = MARKER;
    for (size_t i = 2; i < m->plan.masks; i++) {
        ucp_tag_t sparse = random_next(&m->choices);
        sparse &= random_next(&m->choices);
        m->masks[i] = ~(sparse & (i % 2 ? fields : EXACT)) | MARKER;
    }
}

static void append(queue *list, entry item)
{
    list->entries[list->length++] = item;
}

static entry take(queue *list, size_t index)
{
    entry item = list->entries[index];
    list->length--;
    memmove(&list->entries[index], &list->entries[index + 1], (list->length - index) * sizeof item);
    return item;
}

static bool matches(const entry *receive, const entry *message)
{
    return ((receive->tag ^ message->tag) & receive->mask) == 0;
}

static size_t find_message(const model *m, const entry *receive)
{
    size_t index = 0;
    while (index < m->unexpected.length && !matches(receive, &m->unexpected.entries[index]))
        index++;
    return index;
}

static size_t find_receive(const model *m, const entry *message)
{
    size_t index = 0;
    while (index < m->posted.length && !matches(&m->posted.entries[index], message))
        index++;
    return index;
}

/* Bits outside the mask are noise, which must not matter. */
static entry draw_receive(model *m)
{
    ucp_tag_t mask = m->masks[random_below(&m->choices, m->plan.masks)];
    ucp_tag_t noise = random_next(&m->choices) & ~mask;
    return (entry){.tag = draw_tag(&m->choices, m->plan.tags) ^ noise, .mask = mask};
}

static void post(model *m, entry receive)
{
    receive.receiving = post_receive(m->me->worker, 300, receive.tag, receive.mask);
    size_t index = find_message(m, &receive);
    if (index == m->unexpected.length) {
        check(is_pending(receive.receiving.request));
        append(&m->posted, receive);
        return;
    }
    entry message = take(&m->unexpected, index);
    finish_receive(m->me, receive.receiving, message.size, message.tag);
}

static void probe(model *m, bool remove)
{
    entry wanted = draw_receive(m);
    ucp_tag_recv_info_t info;
    ucp_tag_message_h handle =
        ucp_tag_probe_nb(m->me->worker, wanted.tag, wanted.mask, remove, &info);
    size_t index = find_message(m, &wanted);
    check_equal(handle != NULL, index < m->unexpected.length);
    if (!handle)
        return;

    entry message = remove ? take(&m->unexpected, index) : m->unexpected.entries[index];
    check_equal(info.sender_tag, message.tag);
    check_equal(info.length, message.size);
    if (remove)
        finish_receive(m->me, post_probed(m->me->worker, info.length, handle), message.size,
                       message.tag);
}

static void cancel(model *m)
{
    if (m->posted.length > 0)
        cancel_receive(m->me,
                       take(&m->posted, random_below(&m->choices, m->posted.length)).receiving);
}

static void let_arrive(model *m, size_t count)
{
    tell_value(m->me, SENDER, count);
    expect_message(m->me, 0, MARKER);
    for (size_t i = 0; i < count; i++) {
        entry message = draw_message(&m->traffic, m->plan.tags);
        size_t index = find_receive(m, &message);
        if (index == m->posted.length)
            append(&m->unexpected, message);
        else
            finish_receive(m->me, take(&m->posted, index).receiving, message.size, message.tag);
    }
}

/* One random step, which tends to lengthen `growing` and shorten the other queue. */
static void step(model *m, const queue *growing)
{
    size_t batch = m->plan.depth < MAX_BATCH ? 3 : MAX_BATCH;
    size_t count = 1 + random_below(&m->choices, batch);
    bool favoured = random_below(&m->choices, 4) != 0;
    if (favoured == (growing == &m->unexpected))
        let_arrive(m, count);
    else
        for (size_t i = 0; i < count; i++)
            post(m, draw_receive(m));

    probe(m, false);
    if (random_below(&m->choices, 4) == 0)
        probe(m, true);
    if (random_below(&m->choices, 4) == 0)
        cancel(m);
}

static void drain(model *m)
{
    while (m->posted.length > 0)
        cancel(m);
    while (m->unexpected.length > 0)
        post(m, (entry){.mask = MARKER});
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(m->me->worker, 0, ANY, 0, &info));
}

static void follow_model(role *me, scenario plan)
{
    model m = {.me = me, .plan = plan, .traffic = plan.seed, .choices = ~plan.seed};
    size_t capacity = 8 * (plan.depth + MAX_BATCH);
    m.posted.entries = scratch(capacity * sizeof(entry));
    m.unexpected.entries = scratch(capacity * sizeof(entry));
    draw_masks(&m);

    for (size_t round = 0; round < plan.rounds; round++) {
        const queue *growing = round % 2 ? &m.posted : &m.unexpected;
        for (size_t steps = 0; steps == 0 || growing->length < plan.depth; steps++) {
            note("seed %lu, round %zu, step %zu: %zu posted, %zu unexpected", plan.seed, round,
                 steps, m.posted.length, m.unexpected.length);
            check(m.posted.length + MAX_BATCH < capacity);
            check(m.unexpected.length + MAX_BATCH < capacity);
            step(&m, growing);
        }
        if (round % 3 == 2)
            drain(&m);
    }
    drain(&m);
    tell_value(me, SENDER, 0);
}

static void free_request(void *request, ucs_status_t status, void *outstanding)
{
    check_ok(status);
    --*(size_t *)outstanding;
    ucp_request_free(request);
}

static void send_on_demand(role *me, scenario plan)
{
    uint64_t traffic = plan.seed;
    size_t outstanding = 0, sent = 0;
    const ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = free_request,
        .user_data = &outstanding,
    };
    for (size_t count; (count = hear_value(me, RECEIVER)) > 0;) {
        for (size_t i = 0; i < count; i++) {
            entry message = draw_message(&traffic, plan.tags);
            ucs_status_ptr_t request = (++sent % 9 ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(
                me->ep, pattern(message.size, message.tag), message.size, message.tag, &param);
            check(!UCS_PTR_IS_ERR(request));
            outstanding += request != NULL;
        }
        send_message(me, 0, MARKER);
    }
    progress_until(me, outstanding == 0);
}

static void run(role *me, scenario plan)
{
    if (me->rank == SENDER)
        send_on_demand(me, plan);
    else
        follow_model(me, plan);
}

TEST(shallow_queues)
{
    for (uint64_t seed = 1; seed <= 4; seed++)
        run(me, (scenario){seed, .tags = 4 * seed, .masks = 4, .depth = 2 * seed, .rounds = 30});
}

TEST(queues_of_middling_depth)
{
    run(me, (scenario){.seed = 5, .tags = 64, .masks = 6, .depth = 70, .rounds = 30});
}

TEST(deep_queues_with_exact_tags)
{
    run(me, (scenario){.seed = 6, .tags = 2000, .masks = 1, .depth = 3000, .rounds = 3});
}

TEST(deep_queues_with_few_tags)
{
    run(me, (scenario){.seed = 7, .tags = 8, .masks = 3, .depth = 2000, .rounds = 4});
}

TEST(deep_queues_with_many_masks)
{
    run(me, (scenario){.seed = 8, .tags = 4096, .masks = MAX_MASKS, .depth = 3000, .rounds = 4});
}

TEST(mixed_protocols, .settings = {"UCX_RNDV_THRESH=200"})
{
    run(me, (scenario){.seed = 9, .tags = 512, .masks = 24, .depth = 300, .rounds = 4});
}

TEST(over_budget, .settings = {"FERRULE_UNEXPECTED_BUDGET=8K"})
{
    run(me, (scenario){.seed = 10, .tags = 512, .masks = 8, .depth = 1000, .rounds = 3});
}
