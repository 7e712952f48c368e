/* The report for programs, with a line for each worker, peer, operation, finding and wait. */
#include "inspect/formats.h"
#include "inspect/tags.h"
#include "members.h"
#include "text.h"

#include <inttypes.h>
#include <time.h>

typedef struct {
    FILE *stream;
    bool is_first; /* nothing has been written yet in the innermost object or array */
} writer;

/* Syntax */

static void separate(writer *out)
{
    if (!out->is_first)
        putc(',', out->stream);
    out->is_first = false;
}

/* These start a member or an element, and return the stream for its value. */
static FILE *member(writer *out, const char *name)
{
    separate(out);
    putc('"', out->stream);
    fputs(name, out->stream);
    fputs("\":", out->stream);
    return out->stream;
}

static FILE *element(writer *out, int depth)
{
    separate(out);
    fprintf(out->stream, "\n%*s", depth, "");
    return out->stream;
}

static void open_member(writer *out, const char *name, char bracket)
{
    putc(bracket, member(out, name));
    out->is_first = true;
}

static void open_element(writer *out, int depth)
{
    putc('{', element(out, depth));
    out->is_first = true;
}

static void close_with(writer *out, char bracket)
{
    putc(bracket, out->stream);
    out->is_first = false;
}

/* Values */

static void write_text(writer *out, const char *name, const char *text)
{
    text_print_json(member(out, name), text);
}

static void write_flag(writer *out, const char *name, bool flag)
{
    fputs(flag ? "true" : "false", member(out, name));
}

static void write_null(writer *out, const char *name)
{
    fputs("null", member(out, name));
}

static void write_number(writer *out, const char *name, int64_t number)
{
    if (number < 0)
        write_null(out, name);
    else
        fprintf(member(out, name), "%" PRId64, number);
}

static void write_age(writer *out, const char *name, double age)
{
    if (age < 0)
        write_null(out, name);
    else
        fprintf(member(out, name), "%.3f", age);
}

static void print_bits(FILE *stream, uint64_t bits)
{
    fprintf(stream, "\"0x%016" PRIx64 "\"", bits);
}

static void print_time(FILE *stream, double time)
{
    int64_t milliseconds = (int64_t)(time * 1000 + 0.5);
    struct tm parts = {0};
    char text[32] = "";
    gmtime_r(&(time_t){milliseconds / 1000}, &parts);
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    fprintf(stream, "\"%s.%03dZ\"", text, (int)(milliseconds % 1000));
}

/* Whether a reader would take the same value if the member were left out. */
static bool is_default(member_type type, const void *value)
{
    switch (type) {
    case MEMBER_TEXT:
        return !**(const char *const *)value;
    case MEMBER_FLAG:
        return !*(const bool *)value;
    case MEMBER_COUNT:
    case MEMBER_BITS:
    case MEMBER_ID:
        return !*(const uint64_t *)value;
    case MEMBER_PID:
        return !*(const uint32_t *)value;
    case MEMBER_RANK:
        return *(const int *)value < 0;
    case MEMBER_AGE:
        return *(const double *)value < 0;
    default:
        return false;
    }
}

static void write_member(writer *out, const json_member *entry, const void *value)
{
    const char *name = entry->name;
    switch (entry->type) {
    case MEMBER_TEXT:
        write_text(out, name, *(const char *const *)value);
        break;
    case MEMBER_FLAG:
        write_flag(out, name, *(const bool *)value);
        break;
    case MEMBER_COUNT: {
        /* Only a board that lies has a count which parsers would refuse. */
        uint64_t count = *(const uint64_t *)value;
        write_number(out, name, count > INT64_MAX ? INT64_MAX : (int64_t)count);
        break;
    }
    case MEMBER_BITS:
    case MEMBER_ID:
        print_bits(member(out, name), *(const uint64_t *)value);
        break;
    case MEMBER_PID:
        write_number(out, name,
                     is_default(MEMBER_PID, value) ? INT64_C(-1) : *(const uint32_t *)value);
        break;
    case MEMBER_RANK:
        write_number(out, name, *(const int *)value);
        break;
    case MEMBER_AGE:
        write_age(out, name, *(const double *)value);
        break;
    case MEMBER_TIME:
        print_time(member(out, name), *(const double *)value);
        break;
    case MEMBER_CHOICE:
        write_text(out, name, entry->choices[*(const unsigned *)value]);
        break;
    }
}

static void write_members(writer *out, const json_member *table, const void *object, bool sparse)
{
    for (const json_member *entry = table; entry->name; entry++) {
        const void *value = (const char *)object + entry->offset;
        if (!sparse || !is_default(entry->type, value))
            write_member(out, entry, value);
    }
}

/* Facts */

static void write_traffic(writer *out, const ferrule_board_traffic_t *traffic)
{
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++) {
        if (!traffic->ways[way].count && !traffic->ways[way].bytes)
            continue;
        open_member(out, way_names[way], '{');
        write_members(out, count_members, &traffic->ways[way], false);
        close_with(out, '}');
    }
}

static void write_forgotten(writer *out, const report_worker *worker)
{
    open_member(out, "forgotten", '{');
    for (size_t transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++) {
        if (!report_has_forgotten(worker, transport))
            continue;
        open_member(out, transport_names[transport], '{');
        write_traffic(out, &worker->forgotten[transport]);
        write_members(out, fault_members, &worker->forgotten_faults[transport], true);
        close_with(out, '}');
    }
    close_with(out, '}');
}

static void write_operation(writer *out, const report_worker *worker,
                            const report_operation *operation)
{
    open_element(out, 3);
    write_members(out, operation_members, operation, false);
    write_number(out, "peer", operation->peer ? operation->peer - worker->peers : -1);
    if (operation->has_tag)
        write_members(out, tag_members, operation, false);

    mpi_envelope envelope;
    if (operation->has_tag && tags_decode(worker, operation, &envelope)) {
        open_member(out, "mpi", '{');
        write_number(out, "source", envelope.source);
        write_number(out, "communicator", envelope.communicator);
        write_number(out, "tag", envelope.tag);
        write_flag(out, "world", envelope.is_world);
        write_flag(out, "collective", envelope.is_collective);
        close_with(out, '}');
    }
    close_with(out, '}');
}

static void write_worker(writer *out, const report_worker *worker)
{
    open_element(out, 2);
    write_text(out, "label", worker->label);
    write_members(out, worker_members, worker, false);
    write_forgotten(out, worker);

    /* Peers are most of a large report, so theirs are the members that may be left out. */
    open_member(out, "peers", '[');
    for (size_t i = 0; i < worker->peer_count; i++) {
        open_element(out, 3);
        write_members(out, peer_members, &worker->peers[i], true);
        write_traffic(out, &worker->peers[i].traffic);
        close_with(out, '}');
    }
    close_with(out, ']');

    open_member(out, "operations", '[');
    for (size_t i = 0; i < worker->operation_count; i++)
        write_operation(out, worker, &worker->operations[i]);
    close_with(out, ']');
    close_with(out, '}');
}

/* The verdict */

static void write_finding(writer *out, const report_finding *finding)
{
    open_element(out, 2);
    write_text(out, "kind", finding_names[finding->kind]);
    write_text(out, "status", status_names[finding->status]);
    write_text(out, "text", finding->text);
    open_member(out, "workers", '[');
    for (size_t i = 0; i < finding->worker_count; i++) {
        separate(out);
        print_bits(out->stream, finding->workers[i]->id);
    }
    close_with(out, ']');
    close_with(out, '}');
}

static void write_wait(writer *out, const report_wait *wait)
{
    open_element(out, 2);
    print_bits(member(out, "from"), wait->from->id);
    write_text(out, "from_label", wait->from->label);
    if (wait->to)
        print_bits(member(out, "to"), wait->to->id);
    else
        write_null(out, "to");
    write_text(out, "to_label", wait->to_label);
    write_text(out, "what", wait->what);
    write_age(out, "age_seconds", wait->age);
    write_flag(out, "stuck", wait->stuck);
    close_with(out, '}');
}

static void write_job(writer *out, const report_job *job)
{
    open_element(out, 1);
    write_text(out, "name", job->name);
    write_number(out, "size", job->size);
    write_text(out, "status", status_names[job->status]);

    open_member(out, "findings", '[');
    for (size_t i = 0; i < job->finding_count; i++)
        write_finding(out, &job->findings[i]);
    close_with(out, ']');

    open_member(out, "waits", '[');
    for (size_t i = 0; i < job->wait_count; i++)
        write_wait(out, &job->waits[i]);
    close_with(out, ']');

    open_member(out, "workers", '[');
    for (size_t i = 0; i < job->worker_count; i++)
        write_worker(out, job->workers[i]);
    close_with(out, ']');
    close_with(out, '}');
}

void json_write(report *all, FILE *stream)
{
    writer out = {stream, true};
    putc('{', stream);
    write_text(&out, "format", REPORT_FORMAT);
    write_number(&out, "version", REPORT_VERSION);

    open_member(&out, "notes", '[');
    for (size_t i = 0; i < all->note_count; i++)
        text_print_json(element(&out, 1), all->notes[i]);
    close_with(&out, ']');

    open_member(&out, "jobs", '[');
    for (size_t i = 0; i < all->job_count; i++)
        write_job(&out, &all->jobs[i]);
    fputs("]}\n", stream);
}
