#include "perf/params.h"

#include "perf/tests.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Small enough that no sum or product of sizes overflows before it reaches the allocator. */
#define LARGEST_SIZE (1ULL << 40)

bool perf_refuse(perf_error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    return false;
}

static __attribute__((format(printf, 1, 2))) void note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("ferrule perf: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
}

static bool take_number(const char **text, uint64_t *number)
{
    *text += **text == '+';
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return errno == 0;
}

bool perf_parse_number(int letter, const char *text, uint64_t least, uint64_t most,
                       uint64_t *number, perf_error *error)
{
    const char *rest = text;
    if (!take_number(&rest, number) || *number < least || *number > most)
        return perf_refuse(error,
                           "-%c takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                           letter, least, most, text);
    /* ucx_perftest stops reading at the last digit, so scripts hold such values unnoticed. */
    if (*rest)
        note("taking -%c %s for %" PRIu64, letter, text, *number);
    return true;
}

static bool take_size(const char **text, uint64_t *size)
{
    static const char units[] = "KMG";
    if (!take_number(text, size))
        return false;
    const char *unit = **text ? strchr(units, toupper((unsigned char)**text)) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    if (*size > LARGEST_SIZE >> shift)
        return false;
    *size <<= shift;
    *text += unit != NULL;
    *text += toupper((unsigned char)**text) == 'B';
    return true;
}

/* SIZE[:COUNT],... */
static bool parse_pieces(perf_params *params, const char *text)
{
    params->piece_count = 0;
    do {
        uint64_t size, count = 1;
        if (!take_size(&text, &size))
            return false;
        if (*text == ':') {
            text++;
            if (!take_number(&text, &count))
                return false;
        }
        if (count == 0 || count > PERF_MAX_PIECES - params->piece_count)
            return false;
        while (count-- > 0)
            params->pieces[params->piece_count++] = size;
    } while (*text++ == ',');
    return text[-1] == '\0';
}

/* Finds the first `length` characters of `text` among `choices`, which read "one, two, three". */
static bool choose(int letter, const char *text, size_t length, const char *choices,
                   uint64_t *index, perf_error *error)
{
    *index = 0;
    for (const char *choice = choices; *choice; ++*index) {
        size_t choice_length = strcspn(choice, ",");
        if (choice_length == length && strncasecmp(choice, text, length) == 0)
            return true;
        choice += choice_length + strspn(choice + choice_length, ", ");
    }
    return perf_refuse(error, "-%c takes %s; not '%.*s'", letter, choices, (int)length, text);
}

/* The second of `choices` sets `flag`, and the first clears it. */
static bool choose_flag(perf_params *params, int letter, const char *text, size_t length,
                        const char *choices, uint64_t flag, perf_error *error)
{
    uint64_t index;
    if (!choose(letter, text, length, choices, &index, error))
        return false;
    params->flags = index ? params->flags | flag : params->flags & ~flag;
    return true;
}

/* In SENDER[,RECEIVER], one word speaks for both. */
static const char *receivers_word(const char *text)
{
    const char *comma = strchr(text, ',');
    return comma && comma[1] ? comma + 1 : text;
}

/* As for ucx_perftest, the word need only start with the name, so "contiguous" will do. */
static bool choose_datatype(perf_params *params, const char *word, uint64_t flag, perf_error *error)
{
    size_t length = strncmp(word, "contig", 6) == 0 ? 6
                    : strncmp(word, "iov", 3) == 0  ? 3
                                                    : strcspn(word, ",");
    return choose_flag(params, 'D', word, length, "contig, iov", flag, error);
}

static bool choose_layout(perf_params *params, const char *text, perf_error *error)
{
    uint64_t unused;
    if (choose('D', text, strlen(text), "short, shortiov, bcopy, zcopy", &unused, error)) {
        note("ignoring -D %s, which is for UCT tests", text);
        return true;
    }
    return choose_datatype(params, text, PERF_SEND_IOV, error) &&
           choose_datatype(params, receivers_word(text), PERF_RECEIVE_IOV, error);
}

static bool choose_memories(perf_params *params, const char *text, perf_error *error)
{
    const char *choices = "host, cuda, cuda-managed"; /* in the order of ucs_memory_type_t */
    const char *second = receivers_word(text);
    return choose('m', text, strcspn(text, ","), choices, &params->send_memory, error) &&
           choose('m', second, strcspn(second, ","), choices, &params->receive_memory, error);
}

static bool parse_percentile(perf_params *params, const char *text, perf_error *error)
{
    char *end;
    params->percentile = strtod(text, &end);
    end += end != text && *end == '%';
    return (end != text && !*end && params->percentile >= 0 && params->percentile <= 100) ||
           perf_refuse(error, "-R takes a percentile from 0 to 100, not '%s'", text);
}

/* Zero means no end. */
static bool parse_iterations(perf_params *params, const char *text, perf_error *error)
{
    if (!perf_parse_number('n', text, 0, INT64_MAX, &params->iterations, error))
        return false;
    if (params->iterations == 0)
        params->iterations = INT64_MAX;
    return true;
}

static bool parse_test(perf_params *params, const char *name, perf_error *error)
{
    const perf_test *test = perf_test_find(name);
    if (!test)
        return perf_refuse(error, "'%s' is not one of the UCP tests", name);
    snprintf(params->test, sizeof params->test, "%s", test->name);
    return true;
}

static uint64_t flag_of(int option)
{
    static const struct {
        int option;
        enum perf_flag flag;
    } switches[] = {
        {'C', PERF_WILDCARD},
        {'U', PERF_PROBE},
        {'I', PERF_WAKEUP},
        {'e', PERF_ERROR_HANDLING},
        {'y', PERF_AM_COPY},
        {'z', PERF_MEMORY_HANDLE},
        {'B', PERF_MAP_NONBLOCK},
        {'o', PERF_IDLE_RESPONDER},
        {PERF_OPTION_OWN_MEMORY, PERF_OWN_MEMORY},
        {PERF_OPTION_TOUCH, PERF_TOUCH},
        {PERF_OPTION_VERIFY, PERF_TOUCH | PERF_VERIFY},
    };
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++) {
        if (switches[i].option == option)
            return switches[i].flag;
    }
    return 0;
}

void perf_params_init(perf_params *params)
{
    *params = (perf_params){.iterations = 1000000,
                            .warmup = UINT64_MAX,
                            .threads = 1,
                            .thread_mode = UCS_THREAD_MODE_SINGLE,
                            .percentile = 50,
                            .piece_count = 1,
                            .pieces = {8}};
}

bool perf_params_set(perf_params *params, int option, const char *value, perf_error *error)
{
    if (flag_of(option)) {
        params->flags |= flag_of(option);
        return true;
    }

    size_t length = strlen(value);
    switch (option) {
    case 't':
        return parse_test(params, value, error);
    case 's':
        return parse_pieces(params, value) ||
               perf_refuse(error, "-s takes up to %d sizes, as in 8, 64K, 16,48 or 1K:16; not '%s'",
                           PERF_MAX_PIECES, value);
    case 'n':
        return parse_iterations(params, value, error);
    case 'w':
        return perf_parse_number(option, value, 0, INT64_MAX, &params->warmup, error);
    case 'O':
        return perf_parse_number(option, value, 0, PERF_MAX_WINDOW, &params->window, error);
    case 'i':
        return perf_parse_number(option, value, 0, LARGEST_SIZE, &params->stride, error);
    case 'T':
        return perf_parse_number(option, value, 1, PERF_MAX_THREADS, &params->threads, error);
    case 'H':
        return perf_parse_number(option, value, 0, INT32_MAX, &params->am_header, error);
    case 'R':
        return parse_percentile(params, value, error);
    case 'M': /* in the order of ucs_thread_mode_t */
        return choose(option, value, length, "single, serialized, multi", &params->thread_mode,
                      error);
    case 'r':
        return choose_flag(params, option, value, length, "recv, recv_data", PERF_STREAM_DATA,
                           error);
    case 'E':
        return choose_flag(params, option, value, length, "poll, sleep", PERF_SLEEP, error);
    case 'D':
        return choose_layout(params, value, error);
    case 'm':
        return choose_memories(params, value, error);
    case 'd':
    case 'x':
    case 'W':
    case 'A':
        note("ignoring -%c, which is for UCT tests; choose transports with UCX_TLS and "
             "UCX_NET_DEVICES",
             option);
        return true;
    case 'L':
    case 'F':
    case 'Y':
        note("ignoring -%c, which is for tests from GPU kernels", option);
        return true;
    default:
        return perf_refuse(error, "-%c needs hardware that Ferrule does not drive", option);
    }
}

uint64_t perf_message_size(const perf_params *params)
{
    uint64_t size = 0;
    for (uint64_t i = 0; i < params->piece_count; i++)
        size += params->pieces[i];
    return size;
}

/* The options cannot break these limits, but the bytes that a server receives can. */
static bool within_limits(const perf_params *params)
{
    if (!memchr(params->test, '\0', sizeof params->test) || params->iterations == 0 ||
        params->window > PERF_MAX_WINDOW || params->threads == 0 ||
        params->threads > PERF_MAX_THREADS || params->thread_mode > UCS_THREAD_MODE_MULTI ||
        params->send_memory > UCS_MEMORY_TYPE_CUDA_MANAGED ||
        params->receive_memory > UCS_MEMORY_TYPE_CUDA_MANAGED || params->am_header > INT32_MAX ||
        params->stride > LARGEST_SIZE || !(params->percentile >= 0 && params->percentile <= 100) ||
        params->piece_count == 0 || params->piece_count > PERF_MAX_PIECES)
        return false;
    for (uint64_t i = 0; i < params->piece_count; i++) {
        if (params->pieces[i] > LARGEST_SIZE)
            return false;
    }
    return true;
}

static bool suits_test(const perf_params *params, const perf_test *test, perf_error *error)
{
    uint64_t size = perf_message_size(params);
    if (size < test->least_size)
        return perf_refuse(error, "%s cannot send empty messages", test->name);
    if (test->traffic == PERF_ATOMICS && size != 4 && size != 8)
        return perf_refuse(error, "%s needs -s 4 or -s 8", test->name);
    for (uint64_t i = 0; params->stride && i < params->piece_count; i++) {
        if (params->pieces[i] > params->stride)
            return perf_refuse(error, "-i is smaller than a size in -s, so pieces would overlap");
    }
    return true;
}

bool perf_params_settle(perf_params *params, perf_error *error)
{
    if (!within_limits(params))
        return perf_refuse(error, "a parameter is out of range");
    const perf_test *test = perf_test_find(params->test);
    if (!test)
        return perf_refuse(error, "choose a test with -t, such as -t tag_lat");

    if (params->window == 0 || test->ping_pong)
        params->window = test->ping_pong ? 1 : test->window;
    if (params->warmup == UINT64_MAX)
        params->warmup = params->iterations < 100000 ? params->iterations / 10 : 10000;
    if (params->warmup == 0) /* the first message makes the connection */
        params->warmup = 1;
    const uint64_t iov = PERF_SEND_IOV | PERF_RECEIVE_IOV;
    if (perf_is_one_sided(test) && (params->flags & iov)) {
        note("ignoring -D iov, since %s works on contiguous data", test->name);
        params->flags &= ~iov;
    }
    return suits_test(params, test, error);
}
