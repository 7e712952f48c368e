/* Any frames, whole or in pieces, carried correctly by a ring or by TCP. */
#include <string.h>

#include "script.h"

enum {
    LONGEST_BODY = 400000,
    MOST_PIECES = 16,
};

/* Followed by the head. */
typedef struct {
    uint32_t body_length;
    uint8_t head_length;
    uint8_t piece;    /* in units of 64 bytes; zero for as few pieces as possible */
    uint8_t withheld; /* if odd, the frame claims to be longer, by 2 to the power of the rest */
    uint8_t action;   /* if not zero, what the victim does after the first piece */
} frame_plan;

/* The frame's length, and then the frame: the form of TCP, and of a ring's first record. */
static struct {
    uint64_t total;
    char bytes[UINT8_MAX + LONGEST_BODY];
} frame;

static void send_piece(peer_link *link, size_t offset, size_t length)
{
    const void *from = offset ? (const void *)&frame.bytes[offset] : &frame;
    size_t prefixed = length + (offset ? 0 : sizeof frame.total);
    if (!link->segment)
        peer_write_stream(link, from, prefixed);
    else if (length == frame.total)
        peer_write_record(link, FR_RECORD_WHOLE, frame.bytes, length);
    else
        peer_write_record(link, offset ? FR_RECORD_MORE : FR_RECORD_FIRST, from, prefixed);
}

static void speak(peer_link *link, input *in)
{
    frame_plan plan;
    take(in, &plan, sizeof plan);
    memset(frame.bytes, 0, UINT8_MAX);
    take(in, frame.bytes, plan.head_length);
    size_t length = plan.head_length + plan.body_length % LONGEST_BODY;
    frame.total = length + (plan.withheld & 1 ? UINT64_C(1) << plan.withheld / 2 % 64 : 0);

    size_t piece = plan.piece ? fr_max(plan.piece * FR_FIRST_PIECE, length / MOST_PIECES) : length;
    if (link->segment)
        piece = fr_min(piece, FR_RECORD_MAX - sizeof frame.total);
    send_piece(link, 0, fr_min(piece, length));
    if (plan.action)
        victim_act(plan.action % ACTIONS, plan.action / ACTIONS);
    for (size_t offset = piece; offset < length; offset += piece)
        send_piece(link, offset, fr_min(piece, length - offset));
}

static void seed_frame(const void *head, size_t head_length, size_t body_length)
{
    frame_plan plan = {(uint32_t)body_length, (uint8_t)head_length, body_length % 3 ? 2 : 0, 0, 0};
    seed_add(&plan, sizeof plan);
    seed_add(head, head_length);
}

static const dialect whole_frames = {.speak = speak, .seed_frame = seed_frame};

void try_input(input *in)
{
    run_script(&whole_frames, in);
}

void write_seeds(void)
{
    seed_scripts(&whole_frames);
}
