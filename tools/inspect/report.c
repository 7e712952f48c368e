#include "report.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const transport_names[] = {"self", "shm", "tcp", "ofi"};
const char *const way_names[] = {"sent", "received", "put", "got", "atomic"};
const char *const peer_state_names[] = {"connecting", "open", "resuming", "closed", "left", "lost"};
const char *const operation_names[] = {"receive", "probe",          "unreceived", "offer",  "held",
                                       "queued",  "stream_receive", "flush",      "answer", "copy"};
const char *const process_state_names[] = {"running", "sleeping", "stopped", "exited"};
const char *const status_names[] = {"healthy", "slow", "waiting", "stuck"};
const char *const finding_names[] = {"tag_mismatch", "cycle", "stopped",        "no_progress",
                                     "dead_peer",    "held",  "slow_transport", "long_wait"};

#define NOTES_COMPARED 256

/* Memory */

struct report_block {
    struct report_block *next;
    alignas(max_align_t) char data[];
};

/* The status is not 1, which would say that a job is stuck. */
static _Noreturn void give_up(void)
{
    fputs("ferrule: out of memory\n", stderr);
    exit(2);
}

void *report_allocate(report *all, size_t count, size_t size)
{
    size_t bytes;
    struct report_block *block = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
        block = calloc(1, sizeof *block + bytes);
    if (!block)
        give_up();
    block->next = all->memory;
    all->memory = block;
    return block->data;
}

/* An array's capacity is its count rounded up to a power of two, and so need not be kept. */
void *report_grow(report *all, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *larger = report_allocate(all, count ? 2 * count : 1, size);
    return count ? memcpy(larger, items, count * size) : larger;
}

void report_free(report *all)
{
    for (struct report_block *block = all->memory, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *all = (report){0};
}

report_worker *report_add_worker(report *all)
{
    all->workers = report_grow(all, all->workers, all->worker_count, sizeof(report_worker *));
    return all->workers[all->worker_count++] = report_allocate(all, 1, sizeof(report_worker));
}

void report_add_note(report *all, const char *note)
{
    /* A report that is read back brings the notes that its verdict will make again. */
    for (size_t i = 0; i < all->note_count && i < NOTES_COMPARED; i++) {
        if (strcmp(all->notes[i], note) == 0)
            return;
    }
    all->notes = report_grow(all, all->notes, all->note_count, sizeof *all->notes);
    all->notes[all->note_count++] = note;
}

/* Traffic */

void report_add_count(ferrule_board_count_t *sum, ferrule_board_count_t more)
{
    sum->count += more.count;
    sum->bytes += more.bytes;
}

void report_add_traffic(ferrule_board_traffic_t *sum, const ferrule_board_traffic_t *more)
{
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++)
        report_add_count(&sum->ways[way], more->ways[way]);
}

ferrule_board_count_t report_outward(const ferrule_board_traffic_t *traffic)
{
    ferrule_board_count_t sum = traffic->ways[FERRULE_BOARD_SENT];
    report_add_count(&sum, traffic->ways[FERRULE_BOARD_PUT]);
    report_add_count(&sum, traffic->ways[FERRULE_BOARD_ATOMIC]);
    return sum;
}

ferrule_board_count_t report_inward(const ferrule_board_traffic_t *traffic, bool with_messages)
{
    ferrule_board_count_t sum = traffic->ways[FERRULE_BOARD_GOT];
    if (with_messages)
        report_add_count(&sum, traffic->ways[FERRULE_BOARD_RECEIVED]);
    return sum;
}

bool report_has_forgotten(const report_worker *worker, size_t transport)
{
    static const ferrule_board_traffic_t none;
    const report_faults *faults = &worker->forgotten_faults[transport];
    return faults->resumes || faults->errors ||
           memcmp(&worker->forgotten[transport], &none, sizeof none) != 0;
}

ferrule_board_traffic_t report_total(const report_worker *worker)
{
    ferrule_board_traffic_t total = {0};
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS; i++)
        report_add_traffic(&total, &worker->forgotten[i]);
    for (size_t i = 0; i < worker->peer_count; i++)
        report_add_traffic(&total, &worker->peers[i].traffic);
    return total;
}

/* Text */

/* Returns how many bytes the first character has, or zero if they are not UTF-8. */
static size_t decode(const unsigned char *bytes, size_t length, uint32_t *code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    size_t size = *code >= 0xf0 ? 4 : *code >= 0xe0 ? 3 : 2;
    if (*code < 0xc0 || *code > 0xf4 || size > length)
        return 0;
    *code &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[size] || *code > 0x10ffff || is_surrogate ? 0 : size;
}

/* Besides C0 and C1: what ends a line, or changes the direction of the text around it. */
static bool is_control(uint32_t code)
{
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

const char *report_text(report *all, const char *bytes, size_t length)
{
    length = strnlen(bytes, length);
    if (!length)
        return "";
    char *text = report_allocate(all, length + 1, 1), *end = text;
    for (size_t at = 0; at < length;) {
        uint32_t code;
        size_t size = decode((const unsigned char *)bytes + at, length - at, &code);
        if (size && !is_control(code))
            end = mempcpy(end, bytes + at, size);
        else
            *end++ = '?';
        at += size ? size : 1;
    }
    return text;
}

const char *report_format(report *all, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        give_up();
    char *copy = memcpy(report_allocate(all, (size_t)length + 1, 1), text, (size_t)length);
    free(text);
    return copy;
}

static const char *format_scaled(amount *into, double value, double step, const char *const *units)
{
    size_t unit = 0;
    for (; value >= 999.5 && units[unit + 1]; unit++)
        value /= step;
    snprintf(into->text, sizeof into->text, "%.*f%s", unit && value < 99.95, value, units[unit]);
    return into->text;
}

const char *format_bytes(amount *into, double bytes)
{
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB", NULL};
    return format_scaled(into, bytes, 1024, units);
}

const char *format_count(amount *into, double count)
{
    static const char *const units[] = {"", "k", "M", "G", "T", "P", "E", NULL};
    return format_scaled(into, count, 1000, units);
}

const char *format_seconds(amount *into, double seconds)
{
    if (seconds < 120)
        snprintf(into->text, sizeof into->text, "%.*f s", seconds < 9.95, seconds);
    else if (seconds < 7200)
        snprintf(into->text, sizeof into->text, "%.0f min", seconds / 60);
    else
        snprintf(into->text, sizeof into->text, "%.1f h", seconds / 3600);
    return into->text;
}
