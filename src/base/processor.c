#include "base/processor.h"

#include <stdatomic.h>

#include "base/compiler.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum {
    FIRST_ZEN_FAMILY = 0x17
};

static FR_NOINLINE bool ask_if_zen(void)
{
#if defined(__x86_64__)
    unsigned a, b, c, d;
    return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx &&
           __get_cpuid(1, &a, &b, &c, &d) && (a >> 8 & 0xf) + (a >> 20 & 0xff) >= FIRST_ZEN_FAMILY;
#else
    return false;
#endif
}

/* Asked once, since under a hypervisor each cpuid takes microseconds. */
bool fr_processor_is_zen(void)
{
    static atomic_int known = -1;
    int zen = atomic_load_explicit(&known, memory_order_relaxed);
    if (fr_unlikely(zen < 0)) {
        zen = ask_if_zen();
        atomic_store_explicit(&known, zen, memory_order_relaxed);
    }
    return zen;
}
