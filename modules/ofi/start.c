/* Starting libfabric in a way that leaves the program's code, signals and GPUs alone. */
#include <fcntl.h>
#include <link.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "start.h"

/* The environment */

enum {
    SPARE_VARIABLES = 8
};

typedef struct variables {
    struct variables *older; /* another thread may still be reading those */
    size_t capacity;
    char *list[];
} variables;

/*
 * This runs in the middle of a program, whose other threads may be calling getenv(). putenv() would
 * free the array that they are reading, so the environment moves to one that is never freed.
 */
bool ofi_lend(char *assignment)
{
    static variables *own;
    char **current = environ;
    size_t count = 0;
    while (current && current[count])
        count++;
    if (!own || current != own->list || count == own->capacity) {
        size_t capacity = count + SPARE_VARIABLES;
        variables *moved = calloc(1, sizeof *moved + (capacity + 1) * sizeof(char *));
        if (!moved)
            return false;
        moved->older = own;
        moved->capacity = capacity;
        for (size_t i = 0; i < count; i++)
            moved->list[i] = current[i];
        own = moved;
    }
    own->list[count + 1] = NULL;
    __atomic_store_n(&own->list[count], assignment, __ATOMIC_RELEASE);
    __atomic_store_n(&environ, own->list, __ATOMIC_RELEASE);
    return true;
}

/* The program may have set the variable since, and then it is the program's. */
void ofi_take_back(const char *name, const char *assignment)
{
    if (getenv(name) == assignment + strlen(name) + 1)
        unsetenv(name);
}

static bool lend_unless_set(const char *name, char *assignment)
{
    return getenv(name) || ofi_lend(assignment);
}

/* What libfabric and its dependencies are told as they start. These are then taken away again. */
static char no_psm_signals[] = "IPATH_NO_BACKTRACE=1", no_psm2_signals[] = "HFI_NO_BACKTRACE=1";
static char kernel_monitor[] = "FI_MR_CACHE_MONITOR=userfaultfd";
static char no_monitor[] = "FI_MR_CACHE_MONITOR=disabled", no_cache[] = "FI_MR_CACHE_MAX_COUNT=0";
static char no_key_cache[] = "FI_CXI_PROV_KEY_CACHE=0";
static char all_but_cuda[] = "FI_HMEM=system;rocr;ze;neuron;synapseai";

/* Signals */

/*
 * The PSM libraries take signals in their constructors, which would overwrite a handler that
 * another thread has just installed. The link's -z initfirst runs this before them.
 */
__attribute__((constructor)) static void forbid_taking_signals(void)
{
    lend_unless_set("IPATH_NO_BACKTRACE", no_psm_signals);
    lend_unless_set("HFI_NO_BACKTRACE", no_psm2_signals);
}

void ofi_finish_loading(void)
{
    ofi_take_back("HFI_NO_BACKTRACE", no_psm2_signals);
    ofi_take_back("IPATH_NO_BACKTRACE", no_psm_signals);
}

/* The cache of registrations */

/* libfabric 2 asks for the restricted kind, which needs no privilege. */
static bool kernel_reports_unmapping(void)
{
    enum {
        USER_MODE_ONLY = 1
    };
    int kind = FI_MAJOR(fi_version()) >= 2 ? USER_MODE_ONLY : 0;
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | kind);
    return fd >= 0 && close(fd) == 0;
}

/*
 * A cache of registrations must hear when memory is unmapped. Left to itself, libfabric patches
 * the C library to hear it. It is told to ask the kernel instead, or failing that to keep no cache.
 */
static bool forbid_patching(void)
{
    if (getenv("FI_MR_CACHE_MONITOR"))
        return true;
    if (kernel_reports_unmapping())
        return ofi_lend(kernel_monitor);
    return ofi_lend(no_monitor) && lend_unless_set("FI_MR_CACHE_MAX_COUNT", no_cache);
}

/* With that cache, Slingshot keeps a key working after its registration has been closed. */
static bool forbid_caching_keys(void)
{
    return lend_unless_set("FI_CXI_PROV_KEY_CACHE", no_key_cache);
}

/* GPUs */

static int is_nccl(struct dl_phdr_info *library, size_t size, void *arg)
{
    (void)size, (void)arg;
    return strncmp(basename(library->dlpi_name), "libnccl", strlen("libnccl")) == 0;
}

/*
 * A libfabric that was built with CUDA starts the driver, and EFA then makes a context to try a
 * registration, whatever it will be asked for. Only FI_HMEM prevents that, and it holds for the
 * whole process. NCCL's plug-in would share this libfabric, and must not be robbed of its GPUs.
 */
static bool should_forbid_cuda(bool gpu_in_use)
{
    return !gpu_in_use && !getenv("FI_HMEM") && !dl_iterate_phdr(is_nccl, NULL);
}

static bool started, without_cuda;

bool ofi_started_without_cuda(void)
{
    return without_cuda;
}

bool ofi_start(bool gpu_in_use)
{
    if (started)
        return true;
    struct fi_param *parameters;
    int count;
    bool forbids_cuda = should_forbid_cuda(gpu_in_use);
    forbid_taking_signals(); /* some providers are libraries that are loaded only now */
    started = forbid_patching() && forbid_caching_keys() &&
              (!forbids_cuda || ofi_lend(all_but_cuda)) &&
              fi_getparams(&parameters, &count) == 0; /* this starts it */
    if (started) {
        for (int i = 0; i < count; i++) /* an old libfabric does not know the variable */
            without_cuda |= forbids_cuda && strcmp(parameters[i].name, "FI_HMEM") == 0;
        fi_freeparams(parameters);
    }
    ofi_take_back("FI_HMEM", all_but_cuda);
    ofi_take_back("FI_CXI_PROV_KEY_CACHE", no_key_cache);
    ofi_take_back("FI_MR_CACHE_MAX_COUNT", no_cache);
    ofi_take_back("FI_MR_CACHE_MONITOR", no_monitor);
    ofi_take_back("FI_MR_CACHE_MONITOR", kernel_monitor);
    ofi_finish_loading();
    return started;
}
