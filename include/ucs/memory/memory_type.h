/* The kinds of memory that a buffer can live in. */
#ifndef FERRULE_UCS_MEMORY_MEMORY_TYPE_H
#define FERRULE_UCS_MEMORY_MEMORY_TYPE_H

#include <ucs/sys/compiler_def.h>

FERRULE_BEGIN_EXPORTS

typedef enum ucs_memory_type {
    UCS_MEMORY_TYPE_HOST,
    UCS_MEMORY_TYPE_CUDA,
    UCS_MEMORY_TYPE_CUDA_MANAGED,
    UCS_MEMORY_TYPE_ROCM,
    UCS_MEMORY_TYPE_ROCM_MANAGED,
    UCS_MEMORY_TYPE_RDMA,
    UCS_MEMORY_TYPE_ZE_HOST,
    UCS_MEMORY_TYPE_ZE_DEVICE,
    UCS_MEMORY_TYPE_ZE_MANAGED,
    UCS_MEMORY_TYPE_GAUDI,
    UCS_MEMORY_TYPE_LAST,
    UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST /* leaves the library to work it out */
} ucs_memory_type_t;

typedef enum ucs_mem_flags {
    UCS_MEM_FLAG_REGISTRABLE = UCS_BIT(0)
} ucs_mem_flags_t;

/* One bit for each kind that ordinary loads and stores can reach. */
#define UCS_MEMORY_TYPES_CPU_ACCESSIBLE                                 \
    (UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_ZE_HOST) | \
     UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED) | UCS_BIT(UCS_MEMORY_TYPE_ROCM_MANAGED))

#define ucs_memory_type_for_each(type)                                  \
    for ((type) = UCS_MEMORY_TYPE_HOST; (type) != UCS_MEMORY_TYPE_LAST; \
         (type) = (ucs_memory_type_t)((type) + 1))

/* A short name and a longer one, indexed by kind. In libucs. */
extern const char *ucs_memory_type_names[];
extern const char *ucs_memory_type_descs[];

FERRULE_END_EXPORTS

#endif
