#include "companions/report.h"
#include "companions/ucs/utilities.h"

ucs_status_t ucs_profile_init(unsigned modes, const char *file, size_t size, void **context)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    *context = NULL;
    if (modes == 0)
        return UCS_OK;
    fr_report_refusal("profiling", &reported);
    return UCS_ERR_UNSUPPORTED;
}

void ucs_profile_record(void)
{
}

void ucs_profile_cleanup(void *context)
{
}
