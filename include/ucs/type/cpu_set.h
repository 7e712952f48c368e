/* A set of processors. Numbers outside the set's range are ignored. */
#ifndef FERRULE_UCS_TYPE_CPU_SET_H
#define FERRULE_UCS_TYPE_CPU_SET_H

#include <ucs/sys/compiler_def.h>

typedef unsigned long ucs_cpu_mask_t;

#define UCS_CPU_SETSIZE 1024
#define UCS_NCPUBITS (sizeof(ucs_cpu_mask_t) * 8)

typedef struct {
    ucs_cpu_mask_t ucs_bits[UCS_CPU_SETSIZE / UCS_NCPUBITS];
} ucs_cpu_set_t;

/* The word that holds a processor, and its bit in that word. */
#define UCS_CPUELT(cpu) ((cpu) / UCS_NCPUBITS)
#define UCS_CPUMASK(cpu) UCS_BIT((cpu) % UCS_NCPUBITS)

static inline void ferrule_cpu_set_assign(ucs_cpu_set_t *set, size_t cpu, int member)
{
    if (cpu >= UCS_CPU_SETSIZE)
        return;
    if (member)
        set->ucs_bits[UCS_CPUELT(cpu)] |= UCS_CPUMASK(cpu);
    else
        set->ucs_bits[UCS_CPUELT(cpu)] &= ~UCS_CPUMASK(cpu);
}

#define UCS_CPU_ZERO(set) ((void)__builtin_memset((set)->ucs_bits, 0, sizeof(ucs_cpu_set_t)))
#define UCS_CPU_SET(cpu, set) ferrule_cpu_set_assign(set, (size_t)(cpu), 1)
#define UCS_CPU_CLR(cpu, set) ferrule_cpu_set_assign(set, (size_t)(cpu), 0)

static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set)
{
    size_t index = (size_t)cpu;
    return index < UCS_CPU_SETSIZE && (set->ucs_bits[UCS_CPUELT(index)] & UCS_CPUMASK(index));
}

/* The lowest member, or 0 if there is none. */
static inline int ucs_cpu_set_find_lcs(const ucs_cpu_set_t *set)
{
    size_t word;
    for (word = 0; word < ucs_static_array_size(set->ucs_bits); word++) {
        if (set->ucs_bits[word])
            return (int)(word * UCS_NCPUBITS) + __builtin_ctzl(set->ucs_bits[word]);
    }
    return 0;
}

static inline int ucs_cpu_set_is_empty(const ucs_cpu_set_t *set)
{
    return !ucs_cpu_is_set(ucs_cpu_set_find_lcs(set), set);
}

#endif
