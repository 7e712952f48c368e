/*
 * Finding constants in x86-64 code. It does not disassemble: it looks for the few encodings that
 * compilers use for these purposes, beside a call whose target is known exactly.
 */
#include <string.h>

#include "image.h"

enum {
    CALL = 0xe8,
    JUMP = 0xe9,
    INDIRECT = 0xff, /* then CALL_SLOT or JUMP_SLOT */
    CALL_SLOT = 0x15,
    JUMP_SLOT = 0x25,
    SET_FIRST = 0xbf,
    SET_SECOND = 0xbe,
    STORE = 0xc7, /* then the register that holds the address */
    THROUGH_RESULT = 0x00,
    THROUGH_SECOND = 0x06,
    THROUGH_FIRST = 0x07,

    SET_UP_LENGTH = 80, /* how far before a call its arguments are set */
    LARGEST_CONSTANT = 0xffff,
};

static int32_t number_at(const unsigned char *code)
{
    int32_t value;
    memcpy(&value, code, sizeof value);
    return value;
}

static bool is_small(const unsigned char *code)
{
    return number_at(code) >= 0 && number_at(code) <= LARGEST_CONSTANT;
}

static bool uses_slot(const unsigned char *code, uint64_t address, int kind, uint64_t slot)
{
    return code[0] == INDIRECT && code[1] == kind &&
           address + 6 + (uint64_t)number_at(code + 2) == slot;
}

/* A stub in the procedure linkage table may start with a landing pad and a prefix. */
static bool is_stub(const image *file, uint64_t address, uint64_t slot)
{
    const unsigned char *code = address % 8 ? NULL : image_at(file, address, 6);
    size_t skip = code && memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0 ? 4 : 0;
    skip += code && code[skip] == 0xf2;
    code = code ? image_at(file, address + skip, 6) : NULL;
    return code && uses_slot(code, address + skip, JUMP_SLOT, slot);
}

/* 0x41 before the same instruction would make it about another register. */
static int64_t last_setting(const unsigned char *code, size_t call, int instruction)
{
    for (size_t back = 5; back < call && back <= SET_UP_LENGTH; back++) {
        const unsigned char *at = code + call - back;
        if (*at == instruction && at[-1] != 0x41 && is_small(at + 1))
            return number_at(at + 1);
    }
    return -1;
}

static size_t scan(const image *file, const GElf_Phdr *segment, uint64_t slot,
                   call_constants *calls, size_t most)
{
    const unsigned char *code = image_at(file, segment->p_vaddr, segment->p_filesz);
    size_t count = 0;
    for (size_t at = 0; code && at + 6 <= segment->p_filesz && count < most; at++) {
        uint64_t address = segment->p_vaddr + at;
        bool direct = code[at] == CALL || code[at] == JUMP;
        bool called = direct ? is_stub(file, address + 5 + (uint64_t)number_at(code + at + 1), slot)
                             : uses_slot(code + at, address, CALL_SLOT, slot);
        if (!called && !uses_slot(code + at, address, JUMP_SLOT, slot))
            continue;
        /* A jump through the slot is a tail call, or else the stub itself, which sets nothing. */
        call_constants found = {last_setting(code, at, SET_FIRST),
                                last_setting(code, at, SET_SECOND)};
        if (called || (found.first >= 0 && found.second >= 0))
            calls[count++] = found;
    }
    return count;
}

size_t image_calls(image *file, const char *function, call_constants *calls, size_t most)
{
    const symbol *wanted =
        file->header.e_machine == EM_X86_64 ? image_import(file, function) : NULL;
    size_t count = 0;
    for (size_t i = 0; wanted && i < file->segment_count; i++) {
        const GElf_Phdr *segment = &file->segments[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
            count += scan(file, segment, wanted->slot, calls + count, most - count);
    }
    return count;
}

/* Unoptimised code makes each store through one register, in the order of the arguments. */
bool image_stores(image *file, const char *function, call_constants *stored)
{
    const symbol *found = file->header.e_machine == EM_X86_64 ? image_export(file, function) : NULL;
    const unsigned char *code = found ? image_at(file, found->address, found->size) : NULL;
    *stored = (call_constants){-1, -1};
    for (size_t at = 0; code && at + 6 <= found->size; at++) {
        if (code[at] != STORE || !is_small(code + at + 2))
            continue;
        int through = code[at + 1];
        if (stored->first < 0 && (through == THROUGH_FIRST || through == THROUGH_RESULT))
            stored->first = number_at(code + at + 2);
        else if (stored->second < 0 && (through == THROUGH_SECOND || through == THROUGH_RESULT))
            stored->second = number_at(code + at + 2);
    }
    return stored->first >= 0 && stored->second >= 0;
}
