/* How much memory this process may use. */
#ifndef FR_BASE_MEMORY_LIMIT_H
#define FR_BASE_MEMORY_LIMIT_H

#include <stddef.h>

/* The least of the host's memory, the control group's limit, `ulimit -v` and `ulimit -d`. */
size_t fr_memory_limit(void);

#endif
