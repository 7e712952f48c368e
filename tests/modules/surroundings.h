/* What the tests of modules do to a process, and look for in it. */
#ifndef MODULES_SURROUNDINGS_H
#define MODULES_SURROUNDINGS_H

#include "harness.h"

#include <signal.h>

#define BY_HAND .apart = true, .bare = true

/* Makes the kernel seem to have this RDMA device, or none if it is null. */
void pretend_hardware(const char *device);

bool is_mapped(const char *file_name);

/* What `ferrule info` would say of a transport's first device, starting "usable" or "unusable". */
const char *describe_transport(const char *transport);

void connect_and_exchange(role *me, const char *transport);

bool agree(role *me, bool answer); /* collective: the first role's answer is both roles' */

/* What a library could change behind a program's back. */
typedef struct {
    void (*handlers[NSIG])(int);
    uint64_t libc_code, environment;
} process_state;

process_state observe_process(void);
void check_process(const process_state *before);

#endif
