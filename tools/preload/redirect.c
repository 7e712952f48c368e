/*
 * Preloaded by `ferrule run` beside the libraries themselves. They answer every request made by
 * soname, but opening UCX by its path, as Python packages do, would still load a second copy.
 */
#include "libraries.h"

#include <dlfcn.h>

typedef void *dlopen_function(const char *path, int flags);

/*
 * dlopen() finds its caller from the return address, and uses that caller's RPATH and $ORIGIN.
 * So this must end in a jump rather than a call, which the build's flags arrange and a test checks.
 */
void *dlopen(const char *path, int flags) // NOLINT(readability-inconsistent-*)
{
    dlopen_function *next = (dlopen_function *)dlsym(RTLD_NEXT, "dlopen");
    const char *soname = path ? library_replacing(path, UCP_ONLY) : NULL;
    return next(soname ? soname : path, flags);
}

/*
 * AddressSanitizer's shared runtime stops a program if any library precedes it, fearing another
 * malloc(). None of Ferrule's has one.
 */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
