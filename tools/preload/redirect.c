/*
 * Preloaded by `ferrule run` beside the libraries themselves. They answer every request made by
 * soname, but opening UCX by its path, as Python packages do, would still load a second copy, and
 * so would a library that needs UCX under another name.
 */
#include "libraries.h"
#include "preload.h"

#include <unistd.h>

/*
 * dlopen() finds its caller from the return address, and uses that caller's RPATH and $ORIGIN.
 * So this must end in a jump rather than a call, which the build's flags arrange and a test checks.
 */
PRELOAD_EXPORT void *dlopen(const char *path, int flags) // NOLINT(readability-inconsistent-*)
{
    const char *soname = path ? library_replacing(path, UCP_ONLY) : NULL;
    if (path && !soname && !(flags & RTLD_NOLOAD))
        lookahead_open(path, __builtin_return_address(0));
    return next_dlopen()(soname ? soname : path, flags);
}

/* Tells Python's load_library() that it has nothing to add. */
PRELOAD_EXPORT const bool ferrule_run_is_preloaded = true;

void __gmon_start__(void)
{
    /* A library that needs nothing may start before libc has, when there is no environment. */
    static bool started;
    if (!started && !environ)
        return;
    if (!started) {
        started = true;
        restart_if_renamed();
        loaded_guard_forks();
    }
    strays_report();
}

/*
 * AddressSanitizer's shared runtime stops a program if any library precedes it, fearing another
 * malloc(). None of Ferrule's has one.
 */
PRELOAD_EXPORT const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
