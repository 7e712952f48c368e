/* Whether the program uses a GPU, and which. Asking loads no driver, starts none, and makes no
 * context. */
#ifndef FR_MEM_GPU_USE_H
#define FR_MEM_GPU_USE_H

#include <stdbool.h>

#define FR_PCI_ADDRESS_SIZE 32

/* Whether the machine has a driver, so that the program may yet begin to use one. */
bool fr_gpu_is_present(void);

/* Whether the calling thread has a current context, or any device has its primary one. */
bool fr_gpu_is_in_use(void);

/* The device of the calling thread's current context, as sysfs names it; or else an empty string.
 */
void fr_gpu_name_current(char address[FR_PCI_ADDRESS_SIZE]);

#endif
