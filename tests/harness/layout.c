#include "layout.h"

#include <stdlib.h>
#include <string.h>

enum {
    STRIDE = 16,
    GAP = 8
};

const char *const layout_names[LAYOUT_KINDS] = {"contiguous", "vector", "generic"};

static char *element_at(const layout *data, size_t offset)
{
    return (char *)data->buffer + offset / ELEMENT * STRIDE + offset % ELEMENT;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    layout *data = context;
    check(buffer == data->buffer);
    check_equal(count, data->count);
    data->starts++;
    return data;
}

static void *start_unpack(void *context, void *buffer, size_t count)
{
    return start_pack(context, buffer, count);
}

static size_t packed_size(void *state)
{
    const layout *data = state;
    check_equal(data->starts, data->finishes + 1);
    return data->size;
}

static size_t pack(void *state, size_t offset, void *destination, size_t room)
{
    const layout *data = state;
    size_t left = packed_size(state) - offset;
    check(offset <= data->size && offset % ELEMENT == 0);

    size_t elements = (room < left ? room : left) / ELEMENT;
    if (elements > 100)
        elements -= elements / 3;
    for (size_t i = 0; i < elements; i++)
        memcpy((char *)destination + i * ELEMENT, element_at(data, offset + i * ELEMENT), ELEMENT);
    return elements * ELEMENT;
}

static ucs_status_t unpack(void *state, size_t offset, const void *source, size_t length)
{
    const layout *data = state;
    check(offset + length <= packed_size(state));
    if (data->unpack_error != UCS_OK)
        return data->unpack_error;
    if (offset % ELEMENT != 0 || length % ELEMENT != 0)
        return UCS_ERR_MESSAGE_TRUNCATED;
    for (size_t i = 0; i < length; i++)
        *element_at(data, offset + i) = ((const char *)source)[i];
    return UCS_OK;
}

static void finish_state(void *state)
{
    layout *data = state;
    check_equal(++data->finishes, data->starts);
    if (data->destroy_on_finish)
        ucp_dt_destroy(data->datatype);
}

static void make_generic(layout *data)
{
    data->count = data->size / ELEMENT;
    data->buffer = blank(data->count * STRIDE);

    /* The table is wiped afterwards, since MPICH passes one from its stack. */
    ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size, pack, unpack, finish_state};
    check_ok(ucp_dt_create_generic(&ops, data, &data->datatype));
    explicit_bzero(&ops, sizeof ops);
}

/* Uneven pieces with gaps between them, and empty ones first, last and in the middle. */
static void make_vector(layout *data)
{
    static const size_t lengths[] = {0, 1, 7, 0, 0, 300, 13, 4099, 64, 70001};
    size_t most = (data->size / 70001 + 2) * LENGTH(lengths);
    ucp_dt_iov_t *pieces = scratch(most * sizeof *pieces);
    char *next = blank(data->size + most * GAP);

    for (size_t left = data->size; left > 0; data->count++) {
        size_t length = lengths[data->count % LENGTH(lengths)];
        length = length < left ? length : left;
        pieces[data->count] = (ucp_dt_iov_t){next, length};
        next += length + GAP;
        left -= length;
    }
    pieces[data->count++] = (ucp_dt_iov_t){next, 0};
    data->buffer = pieces;
    data->datatype = ucp_dt_make_iov();
}

layout *blank_layout(layout_kind kind, size_t size)
{
    check(size % ELEMENT == 0);
    layout *data = scratch(sizeof *data);
    data->kind = kind;
    data->size = size;
    if (kind == GENERIC) {
        make_generic(data);
    } else if (kind == VECTOR) {
        make_vector(data);
    } else {
        data->buffer = blank(size + GAP);
        data->count = size / ELEMENT;
        data->datatype = ucp_dt_make_contig(ELEMENT);
    }
    return data;
}

static size_t piece_count(const layout *data)
{
    return data->kind == CONTIGUOUS ? 1 : data->count;
}

static ucp_dt_iov_t piece_at(const layout *data, size_t index)
{
    if (data->kind == VECTOR)
        return ((const ucp_dt_iov_t *)data->buffer)[index];
    if (data->kind == GENERIC)
        return (ucp_dt_iov_t){element_at(data, index * ELEMENT), ELEMENT};
    return (ucp_dt_iov_t){data->buffer, data->size};
}

layout *pattern_layout(layout_kind kind, size_t size, uint64_t seed)
{
    layout *data = blank_layout(kind, size);
    char *flat = malloc(size + 1);
    check(flat);
    fill_pattern(flat, size, seed);
    for (size_t i = 0, offset = 0; i < piece_count(data); i++) {
        ucp_dt_iov_t piece = piece_at(data, i);
        memcpy(piece.buffer, flat + offset, piece.length);
        offset += piece.length;
    }
    free(flat);
    return data;
}

void check_layout(const layout *data, size_t size, uint64_t seed)
{
    char *flat = calloc(1, data->size + 1);
    check(flat);
    for (size_t i = 0, offset = 0; i < piece_count(data); i++) {
        ucp_dt_iov_t piece = piece_at(data, i);
        memcpy(flat + offset, piece.buffer, piece.length);
        check_untouched((char *)piece.buffer + piece.length,
                        data->kind == GENERIC ? STRIDE - ELEMENT : GAP);
        offset += piece.length;
    }
    check_pattern(flat, size, seed);
    check_untouched(flat + size, data->size - size);
    free(flat);
}

void retire_layout(layout *data)
{
    if (data->kind == GENERIC) {
        check_equal(data->starts, 1);
        check_equal(data->finishes, 1);
    }
    if (!data->destroy_on_finish)
        ucp_dt_destroy(data->datatype);
}

ucp_request_param_t with_layout(ucp_request_param_t param, const layout *data)
{
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = data->datatype;
    return param;
}
