/* What clients import from libucs, but can do without. One missing name would stop them loading. */
#include "companions/report.h"

/* Open MPI calls these only when btl/uct is at work. */
FR_REFUSE_STATUS(ucs_async_context_create);
FR_REFUSE_VOID(ucs_async_context_destroy);

/*
 * A cache of registrations needs memory hooks. UCC's mlx5 transport asks for one at every start,
 * even with no such card, and UCC carries on without that transport. So this refuses in silence.
 */
FR_EXPORT ucs_status_t ucs_rcache_create(void);
ucs_status_t ucs_rcache_create(void)
{
    return UCS_ERR_UNSUPPORTED;
}

FR_REFUSE_VOID(ucs_rcache_destroy);
FR_REFUSE_STATUS(ucs_rcache_get);
FR_REFUSE_VOID(ucs_rcache_region_put);
