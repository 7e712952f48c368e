#include "script.h"

#include <unistd.h>

enum {
    MOST_STEPS = 48
};

/* The busy scene. The first BUSY_IDS get ids, in this order. */
static const struct {
    action what;
    unsigned shape;
} busy_work[] = {
    {ACT_SYNC_SEND, SIZE_100},
    {ACT_TAG_SEND, SIZE_70000},
    {ACT_TAG_SEND, SIZE_20000 | LAYOUT_VECTOR},
    {ACT_AM_SEND, SIZE_20000 | LAYOUT_GENERIC},
    {ACT_GET, SIZE_9000},
    {ACT_GET, SIZE_9000 | LAYOUT_VECTOR},
    {ACT_ATOMIC, 1},
    {ACT_FLUSH, 0},
    {ACT_TAG_RECEIVE, SIZE_70000},
    {ACT_TAG_RECEIVE, SIZE_20000 | LAYOUT_VECTOR},
    {ACT_TAG_RECEIVE, SIZE_20000 | LAYOUT_GENERIC},
    {ACT_TAG_RECEIVE, SIZE_8},
    {ACT_STREAM_RECEIVE, SIZE_1000},
};

enum {
    SYNC_ID,
    OFFER_ID,
    VECTOR_OFFER_ID,
    GENERIC_OFFER_ID,
    GET_ID,
    VECTOR_GET_ID,
    ATOMIC_ID,
    FLUSH_ID,
    BUSY_IDS,
};

static void set_scene(unsigned scene, peer_link links[2])
{
    fr_identity who = {.id = scene & SCENE_LOWER_ID ? 1 : UINT64_MAX,
                       .budget = scene & SCENE_SMALL_BUDGET ? 2000 : 32 * FR_MIB,
                       .flags = FR_WORKER_SLEEPS};
    peer_address address = forge_address(&who, 1);
    if (scene & SCENE_CROSSED) {
        int listener = peer_listen();
        require(victim_connect_to(&address) == UCS_OK);
        links[0] = peer_accept(listener);
        close(listener);
        links[1] = peer_greet(&who, scene & SCENE_SHM);
    } else {
        links[0] = peer_greet(&who, scene & SCENE_SHM);
        links[1] = (peer_link){.fd = -1};
        require(victim_connect_to(&address) == UCS_OK);
    }
    victim_take_key(REGION_PLAIN);
    for (size_t i = 0; (scene & SCENE_BUSY) && i < fr_count_of(busy_work); i++)
        victim_act(busy_work[i].what, busy_work[i].shape);
    victim_progress();
}

void run_script(const dialect *speech, input *in)
{
    peer_link links[2], *link = &links[0];
    victim_open();
    set_scene((take_byte(in) | speech->scenes_on) & ~speech->scenes_off, links);

    for (int steps = 0; in->left && steps < MOST_STEPS; steps++) {
        unsigned step = take_byte(in);
        if (step >= STEP_ACT)
            victim_act((step - STEP_ACT) % ACTIONS, take_byte(in));
        else if (step == STEP_SWITCH_LINKS)
            link = &links[link == &links[0]];
        else if (step == STEP_DRAIN)
            peer_drain(link);
        else if (step == STEP_HANG_UP)
            peer_hang_up(link);
        else if (link->fd >= 0)
            speech->speak(link, in);
        victim_progress();
    }
    peer_hang_up(&links[0]);
    peer_hang_up(&links[1]);
    victim_progress();
    victim_close();
}

/* Seeds */

static const dialect *seed_speech;

#define SAY(form, body_length, ...) \
    (seed_add_byte(STEP_SPEAK),     \
     seed_speech->seed_frame(&(form){__VA_ARGS__}, sizeof(form), body_length))
#define HEAD(name)               \
    {                            \
        FR_FRAME_##name, 0, 0, 0 \
    }

static void act(action what, unsigned shape)
{
    seed_add_byte(STEP_ACT + what);
    seed_add_byte(shape);
}

/* The id that a slot of the request table has the first time that it is used. */
static uint64_t id_of(unsigned slot)
{
    return UINT64_C(1) << 32 | slot;
}

static void seed_tags(void)
{
    SAY(fr_wire_tag, 20, HEAD(TAG), WANTED_TAG);
    SAY(fr_wire_sync, 9000, HEAD(TAG_SYNC), WANTED_TAG, 5);
    SAY(fr_wire_tag, 9000, HEAD(TAG), WANTED_TAG);
    SAY(fr_wire_tag, 20, HEAD(TAG), WANTED_TAG);
    SAY(fr_wire_sync, 9000, HEAD(TAG_SYNC), 2, 6);
    act(ACT_TAG_PROBE, SIZE_9000);
}

static void seed_offers(void)
{
    SAY(fr_wire_rts, 0, HEAD(TAG_RTS), WANTED_TAG, 5, 40000, 0);
    SAY(fr_wire_rts, 0, HEAD(TAG_RTS), WANTED_TAG, 6, 9000, 64);
    SAY(fr_wire_rts, 0, HEAD(TAG_RTS), WANTED_TAG, 7, 200, 64);
    SAY(fr_wire_id, 40000, HEAD(DATA), id_of(BUSY_IDS));
    SAY(fr_wire_id, 9000, HEAD(DATA), id_of(BUSY_IDS + 1));
    SAY(fr_wire_id, 200, {FR_FRAME_DATA, FR_DATA_PACKED, 0, 0}, id_of(BUSY_IDS + 2));
    SAY(fr_wire_rts, 0, HEAD(TAG_RTS), 2, 8, 70000, 64);
    act(ACT_TAG_PROBE, SIZE_70000);
    SAY(fr_wire_rts, 0, HEAD(TAG_RTS), 2, 0, 9000, 0); /* with no id, yet it has no data */
    act(ACT_TAG_PROBE, SIZE_9000);
}

static void seed_active_messages(void)
{
    for (unsigned id = 0; id <= HANDLERS; id++) {
        SAY(fr_wire_am, id % 2 ? 9000 : 40, FR_FRAME_AM, FR_AM_REPLY, (uint16_t)id, 10);
        SAY(fr_wire_rts, 10, HEAD(AM_RTS), id, 5 + id, 100, 0);
    }
    SAY(fr_wire_id, 100, HEAD(DATA), id_of(BUSY_IDS + 1));
    act(ACT_AM_FETCH, SIZE_1000);
    act(ACT_AM_RELEASE, 0);
}

static void seed_streams(void)
{
    SAY(fr_wire_common, 500, FR_FRAME_STREAM, 0, 0, 0);
    SAY(fr_wire_common, 20000, FR_FRAME_STREAM, 0, 0, 0);
    act(ACT_STREAM_RECEIVE, SIZE_100 | LAYOUT_VECTOR);
    act(ACT_STREAM_TAKE, 0);
    act(ACT_STREAM_SEND, SIZE_300000);
    seed_add_byte(STEP_DRAIN);
    SAY(fr_wire_credit, 0, HEAD(CREDIT), FR_BUDGET_STREAM, 1000);
}

static void seed_answers(void)
{
    SAY(fr_wire_id, 0, HEAD(FIN), id_of(SYNC_ID));
    SAY(fr_wire_cts, 0, HEAD(CTS), id_of(OFFER_ID), 5, 0, 0);
    SAY(fr_wire_cts, 0, HEAD(CTS), id_of(VECTOR_OFFER_ID), 6, 0, 0);
    SAY(fr_wire_cts, 0, HEAD(CTS), id_of(GENERIC_OFFER_ID), 7, 0, 0);
    SAY(fr_wire_id, 9000, HEAD(DATA), id_of(GET_ID));
    SAY(fr_wire_id, 0, {FR_FRAME_FIN, 0, UCS_ERR_INVALID_ADDR, 0}, id_of(VECTOR_GET_ID));
    SAY(fr_wire_id, 8, HEAD(DATA), id_of(ATOMIC_ID));
    SAY(fr_wire_id, 0, HEAD(FIN), id_of(FLUSH_ID));
    act(ACT_CLOSE, 0);
}

/* Over TCP, which shares no copy, this is malformed. */
static void seed_shared_copy(void)
{
    SAY(fr_wire_cts, 0, {FR_FRAME_CTS, FR_CTS_CHUNKS, 0, 0}, id_of(OFFER_ID), 0, 64, 1);
    SAY(fr_wire_cts, 0, {FR_FRAME_CTS, FR_CTS_PIECES, 0, 0}, id_of(OFFER_ID), 0, 0, 0);
    SAY(fr_wire_cts, 0, HEAD(CTS), id_of(OFFER_ID), 5, 0, 0);
}

static void seed_accesses(void)
{
    for (region_kind kind = REGION_PLAIN; kind <= REGION_READ_ONLY; kind++) {
        const fr_region *region = victim.regions[kind];
        fr_wire_place place = {region->id, region->token, (uintptr_t)region->address};
        SAY(fr_wire_put, 9000, HEAD(PUT), place);
        SAY(fr_wire_get, 0, HEAD(GET), place, 5, REGION_SIZE);
        SAY(fr_wire_get, 0, HEAD(GET), place, 6, REGION_SIZE);
        SAY(fr_wire_atomic, 0, FR_FRAME_ATOMIC, UCP_ATOMIC_OP_ADD, 8, 0, place, 7, 1, 0);
        SAY(fr_wire_offer, 2 * sizeof(fr_wire_extent), FR_FRAME_OFFER, FR_OFFER_GETS, 0, 0,
            place.region, place.token);
    }
    SAY(fr_wire_id, 0, HEAD(FLUSH), 8);
    act(ACT_UNMAP, REGION_PLAIN);
    seed_add_byte(STEP_DRAIN);
}

static void seed_merge(void)
{
    seed_add_byte(STEP_SWITCH_LINKS);
    SAY(fr_wire_common, 0, FR_FRAME_MERGE, 0, 0, 0);
    SAY(fr_wire_common, 0, FR_FRAME_RELEASE, 0, 0, 0);
    seed_add_byte(STEP_SWITCH_LINKS);
    SAY(fr_wire_common, 0, FR_FRAME_RESUME, 0, 0, 0);
}

static void seed_scene(unsigned scene, void (*conversation)(void))
{
    seed_add_byte(scene);
    conversation();
    seed_end();
}

void seed_scripts(const dialect *speech)
{
    void (*const conversations[])(void) = {seed_tags,       seed_offers,  seed_active_messages,
                                           seed_streams,    seed_answers, seed_accesses,
                                           seed_shared_copy};
    seed_speech = speech;
    victim_open();
    for (size_t i = 0; i < fr_count_of(conversations); i++) {
        seed_scene(SCENE_BUSY, conversations[i]);
        seed_scene(SCENE_BUSY | SCENE_SHM, conversations[i]);
    }
    seed_scene(SCENE_SMALL_BUDGET, seed_streams);
    seed_scene(SCENE_CROSSED, seed_merge);
    seed_scene(SCENE_CROSSED | SCENE_LOWER_ID, seed_merge);
    victim_close();
}
