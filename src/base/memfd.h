/* Anonymous shared memory. It needs no /dev/shm, and goes when its last user does. */
#ifndef FR_BASE_MEMFD_H
#define FR_BASE_MEMFD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns a descriptor for zeroed memory whose size is sealed, or -1 with errno. */
int fr_memfd_create(const char *name, size_t size);

/* The same for one that starts empty, and can grow but not shrink. */
int fr_memfd_create_growing(const char *name);
bool fr_memfd_grow(int fd, size_t size);

/* Opens the memfd that is descriptor `number` in another process, without its help; or -1. */
int fr_memfd_borrow(pid_t owner, int number);

/* Whether a peer's memfd has `size` bytes and cannot shrink to cause SIGBUS. Sets errno. */
bool fr_memfd_holds(int fd, size_t size);

/* Maps the first `size` bytes, over what is at `fixed` if that is not null. Null on failure. */
void *fr_memfd_map(int fd, void *fixed, size_t size);

/* Creates and maps in one. On failure it returns null, and `*fd` is -1. */
void *fr_memfd_map_new(const char *name, size_t size, int *fd);

/*
 * Borrows, checks and maps in one, keeping no descriptor. By now the number may be another memfd's,
 * so the word at `mark_at` must be `mark`. Null on failure, or with no `owner`.
 */
void *fr_memfd_map_borrowed(pid_t owner, int number, size_t size, size_t mark_at, uint64_t mark);

/* Accepts null. */
void fr_memfd_unmap(void *memory, size_t size);

#endif
