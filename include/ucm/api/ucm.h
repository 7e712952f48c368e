/* Memory events, as far as Open MPI uses them. Ferrule hooks nothing and needs no events. */
#ifndef FERRULE_UCM_UCM_H
#define FERRULE_UCM_UCM_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

FERRULE_BEGIN_EXPORTS

typedef enum ucm_event_type {
    UCM_EVENT_NONE = 0,

    /* One for each system call. */
    UCM_EVENT_MMAP = UCS_BIT(0),
    UCM_EVENT_MUNMAP = UCS_BIT(1),
    UCM_EVENT_MREMAP = UCS_BIT(2),
    UCM_EVENT_SHMAT = UCS_BIT(3),
    UCM_EVENT_SHMDT = UCS_BIT(4),
    UCM_EVENT_SBRK = UCS_BIT(5),
    UCM_EVENT_MADVISE = UCS_BIT(6),
    UCM_EVENT_BRK = UCS_BIT(7),

    /* Memory came or went, whichever call did it. */
    UCM_EVENT_VM_MAPPED = UCS_BIT(16),
    UCM_EVENT_VM_UNMAPPED = UCS_BIT(17),
    UCM_EVENT_MEM_TYPE_ALLOC = UCS_BIT(20),
    UCM_EVENT_MEM_TYPE_FREE = UCS_BIT(21),

    UCM_EVENT_FLAG_NO_INSTALL = UCS_BIT(24),
    UCM_EVENT_FLAG_EXISTING_ALLOC = UCS_BIT(25)
} ucm_event_type_t;

/*
 * Announces that the caller watches for `events` with hooks of its own. Such hooks outlive
 * dlclose(), so the calling library is kept in memory until the process ends.
 */
void ucm_set_external_event(int events);
void ucm_unset_external_event(int events);

/* Whether it is safe to communicate, given how `events` are watched. It always is. */
ucs_status_t ucm_test_events(int events);
ucs_status_t ucm_test_external_events(int events);

/* Reports from those hooks. They do nothing, and so are safe inside an allocator. */
void ucm_vm_mmap(void *address, size_t length);
void ucm_vm_munmap(void *address, size_t length);

FERRULE_END_EXPORTS

#endif
