/* Until the program has started the driver, each of its functions here fails and does nothing. */
#include "mem/gpu_use.h"

#include <ctype.h>
#include <dlfcn.h>
#include <unistd.h>

#include "mem/detect.h"

static void *driver_function(const char *name)
{
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++) {
        void *driver = fr_memory_kinds[kind] == &fr_cuda_memory ? fr_driver_find(kind) : NULL;
        if (driver)
            return dlsym(driver, name);
    }
    return NULL;
}

bool fr_gpu_is_present(void)
{
    return driver_function(fr_cuda_memory.query_name) ||
           access(fr_cuda_memory.kernel_device, F_OK) == 0;
}

static bool find_current_device(int *device)
{
    unsigned (*get_device)(int *) = driver_function("cuCtxGetDevice");
    return get_device && get_device(device) == 0;
}

bool fr_gpu_is_in_use(void)
{
    int device, active;
    if (find_current_device(&device))
        return true;
    unsigned (*get_device)(int *, int) = driver_function("cuDeviceGet");
    unsigned (*get_state)(int, unsigned *, int *) = driver_function("cuDevicePrimaryCtxGetState");
    for (int ordinal = 0; get_device && get_state && get_device(&device, ordinal) == 0; ordinal++) {
        if (get_state(device, &(unsigned){0}, &active) == 0 && active)
            return true;
    }
    return false;
}

void fr_gpu_name_current(char address[FR_PCI_ADDRESS_SIZE])
{
    int device;
    unsigned (*get_address)(char *, int, int) = driver_function("cuDeviceGetPCIBusId");
    if (!get_address || !find_current_device(&device) ||
        get_address(address, FR_PCI_ADDRESS_SIZE, device) != 0)
        address[0] = '\0';
    for (char *at = address; *at; at++)
        *at = (char)tolower((unsigned char)*at);
}
