#include "perf/buffers.h"

#include "perf/fail.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE = 64,
    WORD = sizeof(uint64_t),
};

void perf_ring_clear(const perf_ring *ring, void *memory, size_t length)
{
    if (ring->shadow)
        perf_device_clear(memory, length);
    else
        memset(memory, 0, length);
}

static void map_memory(perf_ring *ring, ucp_context_h context, size_t size, uint64_t flags,
                       ucs_memory_type_t type)
{
    ucp_mem_map_params_t map = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .memory_type = type,
        .address = ring->memory,
        .length = size,
        .flags = (ring->memory ? 0 : UCP_MEM_MAP_ALLOCATE) |
                 (flags & PERF_MAP_NONBLOCK ? UCP_MEM_MAP_NONBLOCK : 0)};
    perf_check(ucp_mem_map(context, &map, &ring->memh), "register memory");

    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    perf_check(ucp_mem_query(ring->memh, &attr), "query registered memory");
    ring->memory = attr.address;
    perf_ring_clear(ring, ring->memory, size);
}

/* Lays out one slot's pieces from `base`, unless `pieces` is null, and returns their extent. */
static size_t lay_out(const perf_params *params, bool iov, char *base, ucp_dt_iov_t *pieces)
{
    size_t offset = 0;
    for (size_t i = 0; i < (iov ? params->piece_count : 1); i++) {
        size_t length = iov ? params->pieces[i] : perf_message_size(params);
        if (pieces)
            pieces[i] = (ucp_dt_iov_t){base + offset, length};
        offset += iov && params->stride ? params->stride : length;
    }
    return (offset + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static void obtain_memory(perf_ring *ring, ucp_context_h context, const perf_params *params,
                          perf_ring_kind kind, size_t extent)
{
    size_t copies = kind.separate ? params->window : 1, size;
    if (__builtin_mul_overflow(copies, extent, &size) || size > PTRDIFF_MAX)
        perf_fail("cannot allocate %zu times %zu bytes", copies, extent);

    ring->library_owns_memory = kind.exposed && !(params->flags & PERF_OWN_MEMORY);
    if (kind.memory != UCS_MEMORY_TYPE_HOST) {
        perf_device_enter();
        ring->shadow = perf_allocate(1, perf_message_size(params) + 1);
    }
    if (!ring->library_owns_memory && ring->shadow)
        ring->memory =
            perf_device_allocate(size + CACHE_LINE, kind.memory == UCS_MEMORY_TYPE_CUDA_MANAGED);
    else if (!ring->library_owns_memory)
        ring->memory = perf_allocate(1, size + CACHE_LINE);
    if (kind.exposed || (params->flags & PERF_MEMORY_HANDLE))
        map_memory(ring, context, size + CACHE_LINE, params->flags, kind.memory);
    ring->spare = ring->memory + size;
}

void perf_ring_open(perf_ring *ring, ucp_context_h context, const perf_params *params,
                    perf_ring_kind kind)
{
    *ring = (perf_ring){.piece_count = kind.iov ? params->piece_count : 1,
                        .count = kind.iov ? params->piece_count : perf_message_size(params)};
    size_t extent = lay_out(params, kind.iov, NULL, NULL);
    obtain_memory(ring, context, params, kind, extent);

    ring->next = ring->slots = perf_allocate(params->window, sizeof *ring->slots);
    ring->end = ring->slots + params->window;
    ucp_dt_iov_t *pieces = perf_allocate(params->window, ring->piece_count * sizeof *pieces);
    for (size_t i = 0; i < params->window; i++, pieces += ring->piece_count) {
        char *base = ring->memory + (kind.separate ? i * extent : 0);
        lay_out(params, kind.iov, base, pieces);
        ring->slots[i] = (perf_slot){.pieces = pieces, .data = kind.iov ? (void *)pieces : base};
    }

    if (kind.iov) {
        ring->param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        ring->param.datatype = ucp_dt_make_iov();
    } else if (params->flags & PERF_MEMORY_HANDLE) {
        ring->param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        ring->param.memh = ring->memh;
    }
}

void perf_ring_close(perf_ring *ring, ucp_context_h context)
{
    if (ring->memh)
        perf_check(ucp_mem_unmap(context, ring->memh), "release registered memory");
    if (!ring->library_owns_memory && ring->shadow)
        perf_device_free(ring->memory);
    else if (!ring->library_owns_memory)
        free(ring->memory);
    free(ring->shadow);
    free(ring->slots->pieces);
    free(ring->slots);
}

void perf_slot_store(const perf_ring *ring, const perf_slot *slot, size_t offset, const char *bytes,
                     size_t length)
{
    for (size_t i = 0; i < ring->piece_count && length > 0; i++) {
        const ucp_dt_iov_t *piece = &slot->pieces[i];
        size_t skipped = offset < piece->length ? offset : piece->length;
        size_t copied = length < piece->length - skipped ? length : piece->length - skipped;
        perf_ring_copy(ring, (char *)piece->buffer + skipped, bytes, copied);
        offset -= skipped;
        bytes += copied;
        length -= copied;
    }
}

/* A message is an arithmetic series of words, which compilers write and compare with vectors. */
#define WORD_STEP 0x9e3779b97f4a7c15

static uint64_t word_at(uint64_t number, size_t offset)
{
    return (number + 1) * 0xd1342543de82ef95 + offset / WORD * WORD_STEP;
}

static unsigned char byte_at(uint64_t number, size_t offset)
{
    return (unsigned char)(word_at(number, offset) >> offset % WORD * 8);
}

/* `offset` is the place of `bytes` in the message. */
static void write_piece(unsigned char *bytes, size_t length, uint64_t number, size_t offset)
{
    size_t i = 0;
    for (; i < length && (offset + i) % WORD; i++)
        bytes[i] = byte_at(number, offset + i);
    uint64_t word = word_at(number, offset + i);
    for (size_t words = (length - i) / WORD; words > 0; words--, i += WORD, word += WORD_STEP)
        memcpy(bytes + i, &(uint64_t){htole64(word)}, WORD);
    for (; i < length; i++)
        bytes[i] = byte_at(number, offset + i);
}

static bool piece_differs(const unsigned char *bytes, size_t length, uint64_t number, size_t offset)
{
    uint64_t difference = 0;
    size_t i = 0;
    for (; i < length && (offset + i) % WORD; i++)
        difference |= bytes[i] ^ byte_at(number, offset + i);
    uint64_t word = word_at(number, offset + i);
    for (size_t words = (length - i) / WORD; words > 0; words--, i += WORD, word += WORD_STEP) {
        uint64_t found;
        memcpy(&found, bytes + i, WORD);
        difference |= le64toh(found) ^ word;
    }
    for (; i < length; i++)
        difference |= bytes[i] ^ byte_at(number, offset + i);
    return difference != 0;
}

__attribute__((noreturn)) static void fail_piece(const ucp_dt_iov_t *piece, uint64_t number,
                                                 size_t offset)
{
    const unsigned char *bytes = piece->buffer;
    size_t i = 0;
    while (i + 1 < piece->length && bytes[i] == byte_at(number, offset + i))
        i++;
    perf_fail("message %" PRIu64 " is corrupt: byte %zu is 0x%02x instead of 0x%02x", number,
              offset + i, bytes[i], byte_at(number, offset + i));
}

void perf_slot_write(const perf_ring *ring, const perf_slot *slot)
{
    size_t offset = 0;
    for (size_t i = 0; i < ring->piece_count; offset += slot->pieces[i++].length) {
        const ucp_dt_iov_t *piece = &slot->pieces[i];
        write_piece(ring->shadow ? ring->shadow : piece->buffer, piece->length, slot->number,
                    offset);
        if (ring->shadow)
            perf_device_copy(piece->buffer, ring->shadow, piece->length);
    }
}

void perf_slot_read(const perf_ring *ring, const perf_slot *slot, bool verify)
{
    size_t offset = 0;
    for (size_t i = 0; i < ring->piece_count; offset += slot->pieces[i++].length) {
        ucp_dt_iov_t piece = slot->pieces[i];
        if (ring->shadow) {
            perf_device_copy(ring->shadow, piece.buffer, piece.length);
            piece.buffer = ring->shadow;
        }
        /* Volatile, or the compiler would skip the reading when nothing is verified. */
        volatile bool differs = piece_differs(piece.buffer, piece.length, slot->number, offset);
        if (differs && verify)
            fail_piece(&piece, slot->number, offset);
    }
}
