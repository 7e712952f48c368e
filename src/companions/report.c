#include "companions/report.h"

#include <stdlib.h>

void fr_report_prepare(void)
{
    const char *file = getenv("UCX_LOG_FILE");
    fr_log_configure(UCS_LOG_LEVEL_PRINT, file ? file : "");
}

void fr_report_refusal(const char *function, atomic_flag *reported)
{
    if (atomic_flag_test_and_set(reported))
        return;
    fr_report_prepare();
    fr_error(
        "%s is unsupported: it is one of UCX's internals. Use `ferrule run --ucp-only` to keep "
        "UCX's libucs and libuct under this program",
        function);
}
