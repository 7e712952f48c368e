/* The tests. Each supplies its operations, and loops.c decides when to call them. */
#ifndef FERRULE_PERF_TESTS_H
#define FERRULE_PERF_TESTS_H

#include "perf/buffers.h"

typedef struct perf_lane perf_lane;

/* Starts moving the message in `slot`, and answers as UCP's calls do. It may wait first. */
typedef ucs_status_ptr_t (*perf_operation)(perf_lane *lane, perf_slot *slot);

typedef enum {
    PERF_MESSAGES, /* one end sends and the other receives */
    PERF_PUTS,     /* into the peer's incoming ring */
    PERF_GETS,     /* from the peer's outgoing ring */
    PERF_ATOMICS,  /* on the spare line of the peer's incoming ring */
} perf_traffic;

/* What the tests of one part of UCP share. The functions are optional. */
typedef struct {
    uint64_t features; /* with tags, if the server must acknowledge a flow of messages */
    void (*open)(perf_lane *lane);  /* before the peer can send */
    void (*close)(perf_lane *lane); /* after it has finished */
} perf_family;

typedef struct {
    const char *name, *title;
    const perf_family *family;
    perf_traffic traffic;
    bool ping_pong;
    unsigned window;
    unsigned least_size;
    perf_operation send, receive;
} perf_test;

/* Ends with a null name. */
extern const perf_test perf_tests[];

const perf_test *perf_test_find(const char *name);

static inline bool perf_is_one_sided(const perf_test *test)
{
    return test->traffic != PERF_MESSAGES;
}

extern const perf_family perf_tags;
ucs_status_ptr_t perf_tag_send(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_tag_send_sync(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_tag_receive(perf_lane *lane, perf_slot *slot);

extern const perf_family perf_streams;
ucs_status_ptr_t perf_stream_send(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_stream_receive(perf_lane *lane, perf_slot *slot);

extern const perf_family perf_active_messages;
ucs_status_ptr_t perf_am_send(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_am_receive(perf_lane *lane, perf_slot *slot);

extern const perf_family perf_remote_memory, perf_atomics;
ucs_status_ptr_t perf_put(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_put_marked(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_await_marker(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_get(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_add(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_fetch_add(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_swap(perf_lane *lane, perf_slot *slot);
ucs_status_ptr_t perf_compare_swap(perf_lane *lane, perf_slot *slot);

#endif
