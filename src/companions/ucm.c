/*
 * UCX patches the C library to learn when memory is unmapped, because it caches registrations.
 * Ferrule caches none, so it patches nothing and has no use for the events.
 */
#include <ucm/api/ucm.h>

#include <dlfcn.h>

/* Keeps the library that holds `address`, and with it all that it needs, loaded for good. */
static void pin_library_at(const void *address)
{
    Dl_info library;
    if (!dladdr(address, &library))
        return;

    void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (handle)
        dlclose(handle);
    else
        dlerror(); /* it was the program, which cannot be unloaded; leave it no stale error */
}

/*
 * Open MPI calls this after writing jumps to its own code over munmap() and others, and never
 * takes them out. If it were unloaded, the next such call would jump into nothing.
 */
void ucm_set_external_event(int events)
{
    (void)events;
    pin_library_at(__builtin_return_address(0));
}

/* The pin stays, since nothing shows that the hooks have gone. */
void ucm_unset_external_event(int events)
{
    (void)events;
}

/* Any other answer makes Open MPI warn of corruption that cannot happen here. */
ucs_status_t ucm_test_events(int events)
{
    (void)events;
    return UCS_OK;
}

ucs_status_t ucm_test_external_events(int events)
{
    (void)events;
    return UCS_OK;
}

void ucm_vm_mmap(void *address, size_t length)
{
    (void)address, (void)length;
}

void ucm_vm_munmap(void *address, size_t length)
{
    (void)address, (void)length;
}
