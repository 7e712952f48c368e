/* The small helpers that UCC imports from libucs. No installed header offers them to new code. */
#ifndef FR_COMPANIONS_UCS_UTILITIES_H
#define FR_COMPANIONS_UCS_UTILITIES_H

#include <pthread.h>
#include <ucs/type/status.h>

#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)

FERRULE_BEGIN_EXPORTS

/* Copies as much as fits in `size` bytes, with a terminator. Returns `destination`. */
char *ucs_strncpy_safe(char *destination, const char *source, size_t size);

/*
 * Cuts `count` words off `text`, and stores each through the next of the arguments, which are
 * char **. A missing word is null. Returns what is left, or null.
 */
char *ucs_string_split(char *text, const char *separators, int count, ...);

/* Sizes as settings spell them: "512", "8K", "inf", "auto". The first two return `text`. */
char *ucs_memunits_to_str(size_t bytes, char *text, size_t size);
const char *ucs_memunits_range_str(size_t first, size_t last, char *text, size_t size);
ucs_status_t ucs_str_to_memunits(const char *text, size_t *bytes);

/* Both of UCX's locks begin with a POSIX one, which the client initialised with inline code. */
void ucs_spinlock_destroy(pthread_spinlock_t *lock);
void ucs_recursive_spinlock_destroy(pthread_spinlock_t *lock);

/* The same in every process of a host, until it reboots. UCC groups its ranks into nodes by it. */
uint64_t ucs_get_system_id(void);

/* UCC calls these when one of its assertions fails, and then aborts by itself. */
size_t ucs_log_get_buffer_size(void);
void ucs_log_fatal_error(const char *format, ...) UCS_F_PRINTF(1, 2);
void ucs_log_flush(void);

/* A UCC that was built for profiling calls these even when it is off. Any mode is unsupported. */
ucs_status_t ucs_profile_init(unsigned modes, const char *file, size_t size, void **context);
void ucs_profile_record(void);
void ucs_profile_cleanup(void *context);

FERRULE_END_EXPORTS

#endif
