#include "transport/shm/ring_bypass.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <x86intrin.h>

#include "base/copy.h"

#define FIRST_ZEN_FAMILY 0x17
#define TIMING_STRIDE (32 * FR_KIB) /* in positions, so that every lap has a timing */

enum {
    OWN_CACHE_BELOW = 80, /* a load's time on Zen, in ticks of the time-stamp counter */
    OTHER_DIE_FROM = 200,
    FAR_ABOVE = 32, /* for a link's `distance`, which runs from zero to twice this */
};

/* Choosing */

/* Asked once, since under a hypervisor each cpuid takes microseconds. */
static bool is_zen(void)
{
    static atomic_int known = -1;
    unsigned a, b, c, d;
    if (known < 0)
        known = __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx &&
                __get_cpuid(1, &a, &b, &c, &d) &&
                (a >> 8 & 0xf) + (a >> 20 & 0xff) >= FIRST_ZEN_FAMILY;
    return known;
}

void fr_ring_bypass_init(fr_ring_link *link, uint64_t setting)
{
    link->times_reader = setting == FR_AUTO && is_zen();
    if (setting != FR_AUTO && setting != 0)
        link->bypass_from = FR_BYPASS_FROM;
}

static int64_t ticks(void)
{
    _mm_lfence();
    int64_t now = (int64_t)__rdtsc();
    _mm_lfence();
    return now;
}

/*
 * Only timing can tell where the reader runs, since a hypervisor hides where its processors are and
 * moves them at will. A wrong answer costs speed, and nothing else.
 */
void fr_ring_bypass_time_reader(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    if (writer->position - link->timed_at < TIMING_STRIDE)
        return;
    int64_t before = ticks();
    uint64_t read_to = atomic_load_explicit(writer->reader_position, memory_order_relaxed);
    int64_t after = ticks(), overhead = ticks() - after, delay = after - before - overhead;
    if (read_to == writer->reader_seen_at)
        return; /* the reader has not stored it since, so the line did not come from there */
    writer->reader_seen_at = read_to;
    link->timed_at = writer->position;

    /* A hit in our own cache says little: the line may have been prefetched from anywhere. */
    int evidence = delay >= OTHER_DIE_FROM ? 4 : delay >= OWN_CACHE_BELOW ? -4 : -1;
    if (link->distance + evidence >= 0 && link->distance + evidence <= 2 * FAR_ABOVE)
        link->distance += evidence;
    link->bypass_from = link->distance > FAR_ABOVE ? FR_BYPASS_FROM : SIZE_MAX;
}

/* Writing */

static void stream_line(char *to, const char *from)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < FR_CACHE_LINE; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
}

/* A line of `word` and zeros. From registers: a load from the stack would wait for the fence. */
static void stream_word(fr_record *to, uint64_t word)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < FR_CACHE_LINE; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)((char *)to + at), _mm_cvtsi64_si128(at ? 0 : (long long)word));
}

/* Like memcpy, but fills the last line with zeros: only whole lines are stored at full speed. */
static void stream_copy(void *to, const void *from, size_t length)
{
    size_t done = fr_min(length, -(uintptr_t)to % FR_CACHE_LINE);
    fr_copy(to, from, done);
    for (; length - done >= FR_CACHE_LINE; done += FR_CACHE_LINE)
        stream_line((char *)to + done, (const char *)from + done);
    if (done < length) {
        char last[FR_CACHE_LINE] = {0};
        memcpy(last, (const char *)from + done, length - done);
        stream_line((char *)to + done, last);
    }
}

static size_t padded_length(fr_record_kind kind, const fr_frame *frame)
{
    return FR_RECORD_PADDING + fr_record_prefix(kind) + frame->head_length + frame->body_length;
}

/*
 * Writes all of a record but its stamp's line, and moves past it. Returns the word for that line.
 * The frame's first line is assembled on the stack, so that it too can be stored whole.
 */
static uint64_t lay_record(fr_ring_writer *writer, fr_record_kind kind, const fr_frame *frame,
                           uint64_t total)
{
    size_t prefix = fr_record_prefix(kind), in_first_line = FR_FIRST_LINE - prefix;
    fr_frame early = fr_frame_piece(frame, 0, in_first_line);
    fr_frame late = fr_frame_piece(frame, in_first_line,
                                   frame->head_length + frame->body_length - in_first_line);
    uint64_t line[FR_CACHE_LINE / sizeof(uint64_t)] = {0, total};
    char *staged = (char *)&line[1] + prefix;
    fr_copy(staged, early.head, early.head_length);
    fr_copy(staged + early.head_length, early.body, early.body_length);

    char *first = (char *)fr_ring_at(writer->base, writer->position) + FR_RECORD_PADDING;
    char *rest = first + FR_CACHE_LINE;
    stream_line(first, (char *)line);
    fr_copy(rest, late.head, late.head_length);
    stream_copy(rest + late.head_length, late.body, late.body_length);

    size_t length = padded_length(kind, frame);
    uint64_t word = fr_record_word(writer->position, kind | FR_RECORD_PADDED, length);
    writer->position += fr_record_span(length);
    return word;
}

FR_NOINLINE bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame,
                                      uint64_t total)
{
    fr_ring_writer *writer = &link->writer;
    if (!fr_ring_link_reserve(link, padded_length(kind, &frame)))
        return false;
    fr_record *record = fr_ring_at(writer->base, writer->position);
    uint64_t word = lay_record(writer, kind, &frame, total);
    fr_assert(writer->position < writer->clear_to);
    stream_word(fr_ring_at(writer->base, writer->position),
                0); /* see fr_ring_clear_false_stamp() */
    _mm_sfence();
    stream_word(record, word);
    return true;
}

#else /* `bypass_from` stays out of reach, so only the first of these is called. */

void fr_ring_bypass_init(fr_ring_link *link, uint64_t setting)
{
    (void)link, (void)setting;
}

void fr_ring_bypass_time_reader(fr_ring_link *link)
{
    (void)link;
}

bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame, uint64_t total)
{
    (void)link, (void)kind, (void)frame, (void)total;
    return false;
}

#endif
