/* Stands in for each library of the UCX in a wheel. It must never get to run. */
#include <stdio.h>
#include <ucp/api/ucp.h>

const char *ucp_get_version_string(void)
{
    return "bundled";
}

__attribute__((constructor)) static void announce(void)
{
    fputs("the bundled UCX has started\n", stderr);
}
