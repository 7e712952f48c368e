/* Small macros that the other headers use, and that programs have come to use too. */
#ifndef FERRULE_UCS_SYS_COMPILER_DEF_H
#define FERRULE_UCS_SYS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>

/* Clients define these two as well, so they must be spelt as everywhere else. */
// clang-format off
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif
// clang-format on

/*
 * These bracket public declarations, giving them C linkage and default visibility. The libraries
 * hide everything else, so what a public header declares is exactly what they export.
 */
#define FERRULE_BEGIN_EXPORTS _Pragma("GCC visibility push(default)") BEGIN_C_DECLS
#define FERRULE_END_EXPORTS END_C_DECLS _Pragma("GCC visibility pop")

#define UCS_BIT(index) (1UL << (index))
#define UCS_BIT_GET(word, index) (((word)&UCS_BIT(index)) != 0)

/* A word whose lowest `width` bits are set. */
#define UCS_MASK(width) ((width) < 64 ? UCS_BIT((width) % 64) - 1 : ~0UL)

#define UCS_F_ALWAYS_INLINE inline __attribute__((always_inline))
#define UCS_F_MAYBE_UNUSED __attribute__((unused))
#define UCS_F_NOINLINE __attribute__((noinline))
#define UCS_F_NORETURN __attribute__((noreturn))
#define UCS_F_PRINTF(format_at, values_at) __attribute__((format(printf, format_at, values_at)))
#define UCS_S_PACKED __attribute__((packed))
#define UCS_V_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UCS_V_UNUSED __attribute__((unused))

/* A statement, not a declaration: it goes inside a function. */
#define UCS_STATIC_ASSERT(condition) (void)sizeof(char[(condition) ? 1 : -1]);

#define ucs_likely(condition) __builtin_expect(!!(condition), 1)
#define ucs_unlikely(condition) __builtin_expect(!!(condition), 0)

#define UCS_PTR_BYTE_OFFSET(base, bytes) ((void *)((uintptr_t)(base) + (uintptr_t)(bytes)))
#define UCS_PTR_BYTE_DIFF(from, to) ((ptrdiff_t)((intptr_t)(to) - (intptr_t)(from)))

#define ucs_typeof(thing) __typeof__(thing)
#define ucs_offsetof(type, member) offsetof(type, member)
#define ucs_field_sizeof(type, member) sizeof(((type *)NULL)->member)
#define ucs_static_array_size(array) (sizeof(array) / sizeof(*(array)))
#define ucs_container_of(inner, type, member) ((type *)((uintptr_t)(inner)-offsetof(type, member)))

#endif
