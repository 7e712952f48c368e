/* What defines one test. The client sends it to the server, so it holds no pointer. */
#ifndef FERRULE_PERF_PARAMS_H
#define FERRULE_PERF_PARAMS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PERF_MAX_PIECES = 1024,
    PERF_MAX_THREADS = 256,
    PERF_MAX_WINDOW = 1 << 20,
};

enum perf_flag {
    PERF_SEND_IOV = 1 << 0,
    PERF_RECEIVE_IOV = 1 << 1,
    PERF_WILDCARD = 1 << 2,
    PERF_PROBE = 1 << 3,
    PERF_STREAM_DATA = 1 << 4,
    PERF_WAKEUP = 1 << 5,
    PERF_SLEEP = 1 << 6,
    PERF_ERROR_HANDLING = 1 << 7,
    PERF_AM_COPY = 1 << 8,
    PERF_MEMORY_HANDLE = 1 << 9,
    PERF_MAP_NONBLOCK = 1 << 10,
    PERF_IDLE_RESPONDER = 1 << 11,
    PERF_TOUCH = 1 << 12,
    PERF_VERIFY = 1 << 13,
    PERF_OWN_MEMORY = 1 << 14,
};

typedef struct {
    char test[24];
    uint64_t flags;
    uint64_t iterations;
    uint64_t warmup; /* UINT64_MAX until perf_params_settle() chooses */
    uint64_t window; /* zero until then */
    uint64_t threads;
    uint64_t thread_mode;
    uint64_t send_memory, receive_memory; /* ucs_memory_type_t */
    uint64_t am_header;
    uint64_t stride; /* between the starts of pieces; zero packs them */
    double percentile;
    uint64_t piece_count;
    uint64_t pieces[PERF_MAX_PIECES];
} perf_params;

/* Where parsers leave their complaint. */
typedef struct {
    char text[512];
} perf_error;

/* Fills `error` and returns false. */
__attribute__((format(printf, 2, 3))) bool perf_refuse(perf_error *error, const char *format, ...);

/* Parses the whole number, from `least` to `most`, that was given to option `letter`. */
bool perf_parse_number(int letter, const char *text, uint64_t least, uint64_t most,
                       uint64_t *number, perf_error *error);

void perf_params_init(perf_params *params);

/* The options that perf_params_set() takes, for getopt_long(). */
#define PERF_PARAMS_LETTERS "t:s:n:w:O:i:R:T:M:D:m:r:E:H:CUIeyzBod:x:W:A:a:L:F:Y:K:g:G:"
enum {
    PERF_OPTION_TOUCH = 256,
    PERF_OPTION_VERIFY,
    PERF_OPTION_OWN_MEMORY,
    PERF_OPTION_LAST,
};

bool perf_params_set(perf_params *params, int option, const char *value, perf_error *error);

/* Supplies the defaults that depend on the test, and checks that the whole makes sense. */
bool perf_params_settle(perf_params *params, perf_error *error);

uint64_t perf_message_size(const perf_params *params);

#endif
