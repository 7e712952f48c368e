#include "document.h"
#include "inspect/json/members.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    TEXT_LIMIT = 1024,
};

#define AGE_LIMIT 2e10 /* seconds; a board's clock cannot count further */

typedef struct {
    report *all;
    const char *fault; /* its path grows to the left as the readers return */
} reader;

static bool refuse(reader *in, const char *name, const char *expected)
{
    in->fault = report_format(in->all, ".%s should be %s", name, expected);
    return false;
}

static bool failed_in(reader *in, const char *name)
{
    in->fault = report_format(in->all, ".%s%s", name, in->fault);
    return false;
}

static bool failed_at(reader *in, const char *name, size_t index)
{
    return failed_in(in, report_format(in->all, "%s[%zu]", name, index));
}

/* Null and a missing member are alike. */
static const json_t *member_of(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* Values */

static const char *clean_text(report *all, const json_t *value)
{
    return value ? report_text(all, json_string_value(value), TEXT_LIMIT) : "";
}

/* Tools such as jq rewrite a large count with an exponent. */
static bool parse_whole(const json_t *value, uint64_t limit, uint64_t *number)
{
    double real = json_number_value(value);
    if (!json_is_number(value) || real < 0 || real > (double)limit || real != floor(real))
        return false;
    *number = json_is_integer(value) ? (uint64_t)json_integer_value(value) : (uint64_t)real;
    return true;
}

static bool parse_bits(const char *text, uint64_t *bits)
{
    if (!text || strncmp(text, "0x", 2) != 0)
        return false;
    size_t digits = strspn(text + 2, "0123456789abcdefABCDEF");
    *bits = strtoull(text, NULL, 16);
    return digits >= 1 && digits <= 16 && !text[2 + digits];
}

static bool parse_time(const char *text, double *time)
{
    struct tm parts = {0};
    char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    if (!rest)
        return false;
    double fraction = *rest == '.' && isdigit((unsigned char)rest[1]) ? strtod(rest, &rest) : 0;
    rest = strptime(rest, "%z", &parts);
    *time = fraction - (double)parts.tm_gmtoff;
    *time += (double)timegm(&parts);
    return rest && !*rest && fraction < 1 && *time >= 0;
}

static bool parse_choice(const json_member *entry, const char *text, unsigned *choice)
{
    for (*choice = 0; text && *choice < entry->choice_count; ++*choice) {
        if (strcmp(text, entry->choices[*choice]) == 0)
            return true;
    }
    return false;
}

/* `into` starts as zero, and `value` may be null. */
static bool parse_member(report *all, const json_member *entry, const json_t *value, void *into)
{
    uint64_t number = 0;
    bool is_valid = true;
    switch (entry->type) {
    case MEMBER_TEXT:
        if (value && !json_is_string(value))
            return false;
        *(const char **)into = clean_text(all, value);
        return true;
    case MEMBER_FLAG:
        *(bool *)into = json_is_true(value);
        return !value || json_is_boolean(value);
    case MEMBER_COUNT:
        return !value || parse_whole(value, INT64_MAX, into);
    case MEMBER_BITS:
    case MEMBER_ID:
        return !value || parse_bits(json_string_value(value), into);
    case MEMBER_PID:
        is_valid = !value || parse_whole(value, UINT32_MAX, &number);
        *(uint32_t *)into = (uint32_t)number;
        return is_valid;
    case MEMBER_RANK:
        is_valid = !value || parse_whole(value, INT32_MAX, &number);
        *(int *)into = value ? (int)number : -1;
        return is_valid;
    case MEMBER_AGE:
        *(double *)into = value ? json_number_value(value) : -1;
        return !value ||
               (json_is_number(value) && *(double *)into >= 0 && *(double *)into <= AGE_LIMIT);
    case MEMBER_TIME:
        return parse_time(json_string_value(value), into);
    default:
        return parse_choice(entry, json_string_value(value), into);
    }
}

static const char *describe_type(report *all, const json_member *entry)
{
    static const char *const descriptions[] = {
        [MEMBER_TEXT] = "a string",
        [MEMBER_FLAG] = "true or false",
        [MEMBER_COUNT] = "a whole number that is not negative",
        [MEMBER_BITS] = "a string such as \"0x1f\"",
        [MEMBER_ID] = "a string such as \"0x1f\"",
        [MEMBER_PID] = "a process id",
        [MEMBER_RANK] = "a whole number from 0 to 2147483647",
        [MEMBER_AGE] = "a number of seconds from 0 to 2e10",
        [MEMBER_TIME] = "a time such as \"2026-03-01T12:00:00Z\"",
        [MEMBER_CHOICE] = "one of",
    };
    const char *text = descriptions[entry->type];
    for (size_t i = 0; i < entry->choice_count; i++)
        text = report_format(all, "%s%s \"%s\"", text, i ? "," : "", entry->choices[i]);
    return text;
}

static bool need_object(reader *in, const json_t *value)
{
    if (!json_is_object(value))
        in->fault = " should be an object";
    return json_is_object(value);
}

static bool read_members(reader *in, const json_member *table, const json_t *object, void *into)
{
    if (!need_object(in, object))
        return false;
    for (const json_member *entry = table; entry->name; entry++) {
        const json_t *value = member_of(object, entry->name);
        if ((entry->required && !value) ||
            !parse_member(in->all, entry, value, (char *)into + entry->offset))
            return refuse(in, entry->name, describe_type(in->all, entry));
    }
    return true;
}

typedef bool element_reader(reader *in, const json_t *element, void *context);

static bool read_array(reader *in, const json_t *object, const char *name,
                       element_reader *read_element, void *context)
{
    const json_t *array = member_of(object, name);
    if (array && !json_is_array(array))
        return refuse(in, name, "an array");
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (!read_element(in, json_array_get(array, i), context))
            return failed_at(in, name, i);
    }
    return true;
}

/* Parts */

static bool read_traffic(reader *in, const json_t *object, ferrule_board_traffic_t *traffic)
{
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++) {
        const json_t *count = member_of(object, way_names[way]);
        if (count && !read_members(in, count_members, count, &traffic->ways[way]))
            return failed_in(in, way_names[way]);
    }
    return need_object(in, object);
}

static bool read_forgotten(reader *in, const json_t *object, report_worker *worker)
{
    for (size_t transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++) {
        const json_t *traffic = member_of(object, transport_names[transport]);
        if (traffic &&
            !(read_traffic(in, traffic, &worker->forgotten[transport]) &&
              read_members(in, fault_members, traffic, &worker->forgotten_faults[transport])))
            return failed_in(in, transport_names[transport]);
    }
    return !object || need_object(in, object);
}

static bool read_peer(reader *in, const json_t *object, void *owner)
{
    report_worker *worker = owner;
    worker->peers = report_grow(in->all, worker->peers, worker->peer_count, sizeof *worker->peers);
    report_peer *peer = &worker->peers[worker->peer_count++];
    return read_members(in, peer_members, object, peer) && read_traffic(in, object, &peer->traffic);
}

static bool read_operation(reader *in, const json_t *object, void *owner)
{
    report_worker *worker = owner;
    worker->operations = report_grow(in->all, worker->operations, worker->operation_count,
                                     sizeof *worker->operations);
    report_operation *operation = &worker->operations[worker->operation_count++];
    operation->has_tag = member_of(object, "tag") != NULL;
    if (!read_members(in, operation_members, object, operation) ||
        (operation->has_tag && !read_members(in, tag_members, object, operation)))
        return false;
    operation->age = fmax(operation->age, 0);

    const json_t *peer = member_of(object, "peer");
    uint64_t index = 0;
    if (peer && (!parse_whole(peer, UINT32_MAX, &index) || index >= worker->peer_count))
        return refuse(in, "peer", "an index into the worker's peers");
    operation->peer = peer ? &worker->peers[index] : NULL;
    return true;
}

static bool read_worker(reader *in, const json_t *object, void *unused)
{
    (void)unused;
    report_worker *worker = report_add_worker(in->all);
    if (!read_members(in, worker_members, object, worker))
        return false;
    worker->age = fmax(worker->age, 0);
    worker->away_age = fmax(worker->away_age, 0);
    worker->survey_age = fmax(worker->survey_age, 0);
    if (!read_forgotten(in, member_of(object, "forgotten"), worker))
        return failed_in(in, "forgotten");
    worker->peers = report_allocate(in->all, 0, sizeof *worker->peers); /* never null */
    return read_array(in, object, "peers", read_peer, worker) &&
           read_array(in, object, "operations", read_operation, worker);
}

static bool read_job(reader *in, const json_t *object, void *unused)
{
    return need_object(in, object) && read_array(in, object, "workers", read_worker, unused);
}

static bool read_note(reader *in, const json_t *value, void *unused)
{
    (void)unused;
    if (json_is_string(value))
        report_add_note(in->all, clean_text(in->all, value));
    else
        in->fault = " should be a string";
    return json_is_string(value);
}

const char *document_read(report *all, const json_t *document)
{
    const char *format = json_string_value(member_of(document, "format"));
    uint64_t version = 0;
    if (!format || strcmp(format, REPORT_FORMAT) != 0)
        return "this is not a report from 'ferrule inspect --json'";
    if (!parse_whole(member_of(document, "version"), INT32_MAX, &version) || !version)
        return ".version should be a whole number from 1 on";
    if (version > REPORT_VERSION)
        return report_format(all, "the report has version %d, which needs a newer Ferrule",
                             (int)version);
    if (!member_of(document, "jobs"))
        return ".jobs should be an array";

    reader in = {all, NULL};
    size_t workers = all->worker_count, notes = all->note_count;
    if (!read_array(&in, document, "notes", read_note, NULL) ||
        !read_array(&in, document, "jobs", read_job, NULL)) {
        all->worker_count = workers;
        all->note_count = notes;
    }
    return in.fault;
}
