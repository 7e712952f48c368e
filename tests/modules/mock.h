/*
 * A provider that passes for hardware. It is the tcp provider under another name, with functions in
 * front of it that record what Ferrule asks for, and that misbehave on request.
 *
 * It has EFA's rules: it aborts on an error that belongs to no operation unless the endpoint has an
 * event queue. If there are interfaces named "card*", it lists only those, in order of name.
 */
#ifndef MODULES_MOCK_H
#define MODULES_MOCK_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* For a test to set before libfabric is first needed. */
    const char *mask; /* goes in front of the provider's name; if null, nothing is changed */
    uint32_t library_version;
    bool has_device_memory;
    const char *down_card, *broken_card;
    unsigned most_endpoints; /* if not zero, no more than these ever open */

    /* For a test to set at any time. */
    double hold_sends_until; /* on the clock of seconds_now(); they then leave at the next poll */
    bool fail_held_sends;
    unsigned receives_to_lose;

    /* For a test to read. */
    uint32_t asked_version;
    uint64_t asked_capabilities; /* at any time */
    uint64_t endpoint_capabilities;
    bool started_with_cuda; /* FI_HMEM let libfabric start the driver */
    unsigned held_sends, errors_queued;
} mock_controls;

extern mock_controls mock;

enum {
    MOCK_INJECT_SIZE = 128
};

void mock_raise_error(void);

#endif
