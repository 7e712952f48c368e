/*
 * libfabric 1.17's tcp provider makes two allocations for each socket that it accepts, and loses
 * them if its endpoint closes before the dialler has spoken. Only those two are excused: to
 * suppress the whole library would hide anything of libfabric's that Ferrule forgot to close.
 */
#include "internal.h"

#if defined(HARNESS_CHECKS_LEAKS) && __has_include(<sanitizer/allocator_interface.h>)

#include <dlfcn.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/lsan_interface.h>
#include <string.h>
#include <sys/socket.h>

static _Thread_local int excuses;

int accept(int listener, __SOCKADDR_ARG address, socklen_t *length)
{
    Dl_info caller;
    int fd = accept4(listener, address, length, 0);
    if (fd >= 0 && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "/libfabric.so"))
        excuses = 2;
    return fd;
}

static void on_allocation(const volatile void *block, size_t size)
{
    (void)size;
    if (excuses > 0) {
        excuses--;
        __lsan_ignore_object((const void *)block);
    }
}

static void on_release(const volatile void *block)
{
    (void)block;
}

void excuse_foreign_leak(void)
{
    __sanitizer_install_malloc_and_free_hooks(on_allocation, on_release);
}

#else

void excuse_foreign_leak(void)
{
}

#endif
