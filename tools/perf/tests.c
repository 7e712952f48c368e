#include "perf/tests.h"

#include <strings.h>

const perf_test perf_tests[] = {
    {"tag_lat", "tag match latency", &perf_tags, .ping_pong = true, .send = perf_tag_send,
     .receive = perf_tag_receive},
    {"tag_bw", "tag match bandwidth", &perf_tags, .window = 32, .send = perf_tag_send,
     .receive = perf_tag_receive},
    {"tag_sync_lat", "tag sync match latency", &perf_tags, .ping_pong = true,
     .send = perf_tag_send_sync, .receive = perf_tag_receive},
    {"tag_sync_bw", "tag sync match bandwidth", &perf_tags, .window = 32,
     .send = perf_tag_send_sync, .receive = perf_tag_receive},
    {"ucp_am_lat", "am latency", &perf_active_messages, .ping_pong = true, .send = perf_am_send,
     .receive = perf_am_receive},
    {"ucp_am_bw", "am bandwidth / message rate", &perf_active_messages, .window = 32,
     .send = perf_am_send, .receive = perf_am_receive},
    {"stream_lat", "stream latency", &perf_streams, .ping_pong = true, .least_size = 1,
     .send = perf_stream_send, .receive = perf_stream_receive},
    {"stream_bw", "stream bandwidth", &perf_streams, .window = 1, .least_size = 1,
     .send = perf_stream_send, .receive = perf_stream_receive},
    {"ucp_put_lat", "put latency", &perf_remote_memory, .traffic = PERF_PUTS, .ping_pong = true,
     .least_size = 1, .send = perf_put_marked, .receive = perf_await_marker},
    {"ucp_put_bw", "put bandwidth", &perf_remote_memory, .traffic = PERF_PUTS, .window = 32,
     .send = perf_put},
    {"ucp_get", "get latency / bandwidth / message rate", &perf_remote_memory, .traffic = PERF_GETS,
     .window = 1, .receive = perf_get},
    {"ucp_add", "atomic add rate", &perf_atomics, .traffic = PERF_ATOMICS, .window = 1,
     .send = perf_add},
    {"ucp_fadd", "atomic fetch-and-add latency / rate", &perf_atomics, .traffic = PERF_ATOMICS,
     .window = 1, .send = perf_fetch_add},
    {"ucp_swap", "atomic swap latency / rate", &perf_atomics, .traffic = PERF_ATOMICS, .window = 1,
     .send = perf_swap},
    {"ucp_cswap", "atomic compare-and-swap latency / rate", &perf_atomics, .traffic = PERF_ATOMICS,
     .window = 1, .send = perf_compare_swap},
    {.name = NULL},
};

const perf_test *perf_test_find(const char *name)
{
    for (const perf_test *test = perf_tests; test->name; test++) {
        if (strcasecmp(test->name, name) == 0)
            return test;
    }
    return NULL;
}
