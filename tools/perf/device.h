/* CUDA memory, through the driver of the first visible device. It is loaded on first use. */
#ifndef FERRULE_PERF_DEVICE_H
#define FERRULE_PERF_DEVICE_H

#include <stdbool.h>
#include <stddef.h>

/* Makes the device's primary context current in this thread. The functions below do it too. */
void perf_device_enter(void);

/* The device's name and the driver's version, for people. */
void perf_device_describe(char *text, size_t size);

void *perf_device_allocate(size_t size, bool managed);
void perf_device_free(void *memory);

/* Each is over when it returns. The first takes memory of any two kinds. */
void perf_device_copy(void *to, const void *from, size_t length);
void perf_device_clear(void *memory, size_t length);

#endif
