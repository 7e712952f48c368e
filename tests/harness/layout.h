/* One payload, laid out in memory as each of UCP's three kinds of datatype. */
#ifndef HARNESS_LAYOUT_H
#define HARNESS_LAYOUT_H

#include "harness.h"

typedef enum {
    CONTIGUOUS,
    VECTOR,
    GENERIC,
    LAYOUT_KINDS
} layout_kind;

extern const char *const layout_names[LAYOUT_KINDS];

/*
 * The generic type behaves as MPICH's does. It has elements of this size, packs only whole ones,
 * often fewer than there is room for, and refuses to unpack part of one.
 */
#define ELEMENT ((size_t)12)

typedef struct {
    void *buffer; /* these three are what a UCP call takes */
    size_t count;
    ucp_datatype_t datatype;

    layout_kind kind;
    size_t size;
    unsigned starts, finishes; /* calls of the generic type's functions */
    bool destroy_on_finish;
    ucs_status_t unpack_error; /* what unpack answers, unless UCS_OK */
} layout;

/* `size` is a multiple of ELEMENT. */
layout *blank_layout(layout_kind kind, size_t size);
layout *pattern_layout(layout_kind kind, size_t size, uint64_t seed);

/* Checks that the pattern fills the first `size` bytes, and that nothing else was written. */
void check_layout(const layout *data, size_t size, uint64_t seed);

/* Checks that a generic type was started and finished exactly once, and destroys the type. */
void retire_layout(layout *data);

ucp_request_param_t with_layout(ucp_request_param_t param, const layout *data);

#endif
