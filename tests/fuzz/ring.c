/* Anything in a shared segment: records of any kind and length, and any word anywhere. */
#include <string.h>

#include "script.h"

typedef enum {
    WRITE_RECORD,  /* with the right stamp, which a fuzzer would seldom find */
    WRITE_CONTROL, /* a word of either side's positions, flags and copy slots */
    WRITE_SHUTTLE, /* likewise a record, and whether or not it is our turn */
    WRITE_ANYWHERE,
    WRITE_KINDS,
} write_kind;

/* Followed by the start of the record's data. */
typedef struct {
    uint16_t kind, length;
    uint8_t given;
    uint8_t filled; /* so many records follow, to bring the rest of a long frame */
} record_plan;

typedef struct __attribute__((packed)) {
    uint16_t index;
    uint64_t value;
} word_plan;

static void stamp(fr_ring_writer *writer, unsigned kind, size_t length)
{
    fr_ring_stamp_record(writer, (fr_record_kind)kind, length);
    writer->position = kind == FR_RECORD_SKIP ? fr_ring_next_lap(writer->position)
                                              : writer->position + fr_record_span(length);
}

static void write_record(fr_ring_writer *writer, input *in)
{
    record_plan plan;
    take(in, &plan, sizeof plan);
    size_t room = FR_RING_SIZE - writer->position % FR_RING_SIZE - sizeof(fr_record);
    take(in, fr_ring_space(writer), fr_min(plan.given, room));
    stamp(writer, plan.kind, plan.length);
    for (unsigned i = 0; i < plan.filled % 32; i++)
        stamp(writer, FR_RECORD_MORE, FR_RECORD_MAX);
}

static void write_shuttle(peer_link *link, input *in)
{
    record_plan plan;
    take(in, &plan, sizeof plan);
    take(in, link->shuttle.record->data, plan.given);
    link->shuttle.record->word =
        fr_record_word(link->writer.position, (fr_record_kind)plan.kind, plan.length);
    link->writer.position += FR_CACHE_LINE;
}

static void write_word(void *area, size_t size, input *in)
{
    word_plan plan;
    take(in, &plan, sizeof plan);
    ((uint64_t *)area)[plan.index % (size / sizeof(uint64_t))] = plan.value;
}

static void speak(peer_link *link, input *in)
{
    write_kind kind = take_byte(in) % WRITE_KINDS;
    if (kind == WRITE_RECORD)
        write_record(&link->writer, in);
    else if (kind == WRITE_SHUTTLE)
        write_shuttle(link, in);
    else if (kind == WRITE_CONTROL)
        write_word(link->segment->sides, sizeof link->segment->sides, in);
    else
        write_word(link->segment->rings[take_byte(in) % 2], FR_RING_WIDE, in);
}

static void seed_word(size_t offset, uint64_t value)
{
    seed_add_byte(WRITE_CONTROL);
    seed_add(&(word_plan){(uint16_t)(offset / sizeof(uint64_t)), value}, sizeof(word_plan));
    seed_add_byte(STEP_SPEAK);
}

static void seed_frame(const void *head, size_t head_length, size_t body_length)
{
    if (*(const uint8_t *)head == FR_FRAME_CTS)
        seed_word(offsetof(fr_segment_side, copies[1].claims), UINT64_C(1) << 32);
    if (*(const uint8_t *)head == FR_FRAME_GET)
        seed_word(offsetof(fr_segment_side, sleeping), FR_WAKE_ON_DATA | FR_WAKE_ON_ROOM);

    uint64_t total = head_length + body_length;
    size_t more = total / FR_RECORD_MAX, prefix = more ? sizeof total : 0;
    static const char padding[FR_RECORD_PADDING];
    size_t padded = body_length % 3 ? sizeof padding : 0;
    record_plan plan = {(more ? FR_RECORD_FIRST : FR_RECORD_WHOLE) |
                            (padded ? FR_RECORD_PADDED : 0),
                        (uint16_t)(padded + prefix + total % FR_RECORD_MAX),
                        (uint8_t)(padded + prefix + head_length), (uint8_t)more};
    seed_add_byte(WRITE_RECORD);
    seed_add(&plan, sizeof plan);
    seed_add(padding, padded);
    seed_add(&total, prefix);
    seed_add(head, head_length);
}

static const dialect raw_memory = {SCENE_SHM, SCENE_CROSSED, speak, seed_frame};

void try_input(input *in)
{
    run_script(&raw_memory, in);
}

void write_seeds(void)
{
    seed_scripts(&raw_memory);
}
