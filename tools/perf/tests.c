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
