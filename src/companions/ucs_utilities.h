/* The small helpers that UCC imports from libucs. No installed header offers them to new code. */
#ifndef FR_COMPANIONS_UCS_UTILITIES_H
#define FR_COMPANIONS_UCS_UTILITIES_H

#include <pthread.h>
#include <ucs/type/status.h>

#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)

BEGIN_C_DECLS

/* Copies as much as fits in `size` bytes, with a terminator. Returns `destination`. */
char *ucs_strncpy_safe(char *destination, const char *source, size_t size);

/* Sizes as settings spell them: "512", "8K", "inf", "auto". The first two return `text`. */
char *ucs_memunits_to_str(size_t bytes, char *text, size_t size);
const char *ucs_memunits_range_str(size_t first, size_t last, char *text, size_t size);
ucs_status_t ucs_str_to_memunits(const char *text, size_t *bytes);

/* Both of UCX's locks begin with a POSIX one, which the client initialised with inline code. */
void ucs_spinlock_destroy(pthread_spinlock_t *lock);
void ucs_recursive_spinlock_destroy(pthread_spinlock_t *lock);

/* Fillers for the slots of a settings table that have nothing to do. */
void ucs_config_doc_nop(void);
void ucs_config_release_nop(void);

END_C_DECLS

#endif
