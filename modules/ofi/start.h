/*
 * Starting libfabric, which can be configured only through the environment. The engine lets one
 * thread at a time load the module, choose a provider or open an endpoint, and nothing else calls
 * these.
 */
#ifndef OFI_START_H
#define OFI_START_H

#include <stdbool.h>

/* Adds a variable that is not set, as "NAME=value". False without memory. */
bool ofi_lend(char *assignment);

/* Removes it again, if it is there. */
void ofi_take_back(const char *name, const char *assignment);

/* Takes back what the module's constructor has lent. */
void ofi_finish_loading(void);

/* Only the first call that succeeds does anything. */
bool ofi_start(bool gpu_in_use);
bool ofi_started_without_cuda(void);

#endif
