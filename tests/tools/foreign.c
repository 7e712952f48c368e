/* Stands in for each of UCX's libraries. */
#include <ucp/api/ucp.h>

const char *ucp_get_version_string(void)
{
    return "foreign";
}
