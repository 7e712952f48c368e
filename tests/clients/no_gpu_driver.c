/* A libcuda.so.1 for a machine with no GPU. Realm's wheel cannot be loaded without one. */
#include <string.h>

enum {
    SUCCESS = 0,
    NO_DEVICE = 100
};

int cuInit(unsigned flags);
int cuGetErrorName(int error, const char **name);
int cuGetProcAddress(const char *name, void **function);
int cuGetProcAddress_v2(const char *name, void **function);

int cuInit(unsigned flags)
{
    (void)flags;
    return NO_DEVICE;
}

int cuGetErrorName(int error, const char **name)
{
    (void)error;
    *name = "CUDA_ERROR_NO_DEVICE";
    return SUCCESS;
}

/* Every function that does not describe an error fails as cuInit() does. */
int cuGetProcAddress(const char *name, void **function)
{
    *function = strstr(name, "GetError") ? (void *)cuGetErrorName : (void *)cuInit;
    return SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function)
{
    return cuGetProcAddress(name, function);
}
