/* Stands in for the rest of a wheel: a client of UCX, or with HOST a library that opens plug-ins.
 */
#include <dlfcn.h>
#include <stddef.h>
#include <ucp/api/ucp.h>

#ifdef HOST
int open_plugin(const char *name, int flags);

int open_plugin(const char *name, int flags)
{
    return dlopen(name, flags) != NULL;
}
#else
const char *client_version(void);

const char *client_version(void)
{
    return ucp_get_version_string();
}
#endif
