#include "proto/budget.h"

#include <stdatomic.h>

#include "base/memory_limit.h"

static atomic_size_t extended; /* by all the process's workers */

/* Rounding up to a size class can double a message, so this may come to half of the memory. */
size_t fr_budget_share(void)
{
    return fr_memory_limit() / 4;
}

void fr_budget_extend(fr_backlog *backlog, size_t wanted)
{
    size_t share = fr_budget_share(), total = extended, more;
    do
        more = fr_min(wanted - fr_min(wanted, backlog->extension), share - fr_min(share, total));
    while (!atomic_compare_exchange_weak(&extended, &total, total + more));
    backlog->extension += more;
}

/* An extension doubles what the backlog may hold, so twice its bytes is the most that it needs. */
void fr_budget_shrink(fr_backlog *backlog)
{
    size_t spare = backlog->extension - fr_min(backlog->extension, 2 * backlog->bytes);
    if (spare) {
        backlog->extension -= spare;
        extended -= spare;
    }
}
