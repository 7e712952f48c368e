#include "base/mention.h"

#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"

enum {
    MOST_MENTIONS = 64 /* a process that has said this much says no more */
};

bool fr_is_first_mention(const char *subject, const char *cause)
{
    static _Atomic uint64_t mentioned[MOST_MENTIONS];
    uint64_t mark =
        (fr_mix(fr_checksum(subject, strlen(subject))) ^ fr_checksum(cause, strlen(cause))) | 1;
    for (unsigned i = 0; i < MOST_MENTIONS; i++) {
        uint64_t found = mentioned[i];
        if (!found && atomic_compare_exchange_strong(&mentioned[i], &found, mark))
            return true;
        if (found == mark)
            return false;
    }
    return false;
}
