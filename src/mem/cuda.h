/* The CUDA driver's declarations that both the engine and the cuda module use. */
#ifndef FR_MEM_CUDA_H
#define FR_MEM_CUDA_H

/* cuPointerGetAttributes(), the one function of the driver's that the engine calls itself. */
typedef unsigned fr_cuda_pointer_query(unsigned count, unsigned *attributes, void **values,
                                       unsigned long long pointer);

enum {
    FR_CUDA_POINTER_CONTEXT = 1,
    FR_CUDA_POINTER_MEMORY_TYPE = 2,
    FR_CUDA_POINTER_SYNC_MEMOPS = 6,
    FR_CUDA_POINTER_BUFFER_ID = 7,
    FR_CUDA_POINTER_IS_MANAGED = 8,
    FR_CUDA_POINTER_DEVICE_ORDINAL = 9,
    FR_CUDA_DEVICE_MEMORY = 2, /* a value of the memory type */

    /* The results that say that the driver has never had any memory to hand out. */
    FR_CUDA_NOT_INITIALIZED = 3,
    FR_CUDA_STUB_LIBRARY = 34,
    FR_CUDA_NO_DEVICE = 100,
};

#endif
