/* Any bytes in the stream of an established TCP link, cut anywhere. */
#include <string.h>

#include "script.h"

/* Followed by `length` bytes, after which go `zeros` zeros. The whole is written in two parts. */
typedef struct {
    uint16_t zeros;
    uint8_t length;
    uint8_t cut;
} burst;

static void speak(peer_link *link, input *in)
{
    static char bytes[UINT8_MAX + UINT16_MAX];
    burst plan;
    take(in, &plan, sizeof plan);
    memset(bytes, 0, UINT8_MAX);
    take(in, bytes, plan.length);
    size_t total = plan.length + plan.zeros, cut = fr_min(plan.cut, total);
    peer_write_stream(link, bytes, cut);
    peer_write_stream(link, bytes + cut, total - cut);
}

static void seed_frame(const void *head, size_t head_length, size_t body_length)
{
    uint64_t total = head_length + body_length;
    burst plan = {(uint16_t)body_length, (uint8_t)(sizeof total + head_length), total % 100};
    seed_add(&plan, sizeof plan);
    seed_add(&total, sizeof total);
    seed_add(head, head_length);
}

static const dialect raw_bytes = {
    .scenes_off = SCENE_SHM, .speak = speak, .seed_frame = seed_frame};

void try_input(input *in)
{
    run_script(&raw_bytes, in);
}

void write_seeds(void)
{
    seed_scripts(&raw_bytes);
}
