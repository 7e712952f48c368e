#include "proto/atomic.h"

#include <stdatomic.h>

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type
#define DEFINE_APPLY(name, type)                                                       \
    static type name(const fr_atomic *atomic, _Atomic type *word)                      \
    {                                                                                  \
        type operand = (type)atomic->operand;                                          \
        switch (atomic->operation) {                                                   \
        case UCP_ATOMIC_OP_ADD:                                                        \
            return atomic_fetch_add(word, operand);                                    \
        case UCP_ATOMIC_OP_AND:                                                        \
            return atomic_fetch_and(word, operand);                                    \
        case UCP_ATOMIC_OP_OR:                                                         \
            return atomic_fetch_or(word, operand);                                     \
        case UCP_ATOMIC_OP_XOR:                                                        \
            return atomic_fetch_xor(word, operand);                                    \
        case UCP_ATOMIC_OP_SWAP:                                                       \
            return atomic_exchange(word, operand);                                     \
        default:                                                                       \
            atomic_compare_exchange_strong(word, &operand, (type)atomic->replacement); \
            return operand;                                                            \
        }                                                                              \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_APPLY(apply32, uint32_t)
DEFINE_APPLY(apply64, uint64_t)

uint64_t fr_atomic_apply(const fr_atomic *atomic, void *word)
{
    return atomic->size == sizeof(uint32_t) ? apply32(atomic, word) : apply64(atomic, word);
}
