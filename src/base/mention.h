/* Saying a thing once in a process, however many peers, workers and threads it applies to. */
#ifndef FR_BASE_MENTION_H
#define FR_BASE_MENTION_H

#include <stdbool.h>

/* True only for the first call with these two texts. Safe from any thread, and takes no lock. */
bool fr_is_first_mention(const char *subject, const char *cause);

#endif
