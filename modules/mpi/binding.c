#include "binding.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/launcher.h"

static_assert(sizeof(mpi_handle) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "see mpi_handle");

/* Open MPI's name, then the two under which MPICH and its relatives are installed. */
static const char *const sonames[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};

/* Open MPI's components take symbols from it without naming it, and its hooks outlive it. */
#define LOAD_FLAGS (RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE)

/* A library that Python or a plug-in has opened is not among the global symbols. */
static void *find_loaded(const char *wanted)
{
    void *library = dlopen(NULL, RTLD_NOW);
    if (library && dlsym(library, "MPI_Initialized"))
        return library;
    library = wanted[0] ? dlopen(wanted, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) : NULL;
    for (size_t i = 0; !library && i < fr_count_of(sonames); i++)
        library = dlopen(sonames[i], RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    return library;
}

static void *load(const char *wanted, const ferrule_host_t *host)
{
    fr_launcher launcher = fr_launcher_find();
    bool open_mpi = launcher.is_open_mpi, mpich = launcher.service == FR_SERVES_PMI;
    const char *const *names = wanted[0] ? &wanted : sonames + mpich;
    size_t count = wanted[0] || open_mpi ? 1 : fr_count_of(sonames) - mpich;

    char causes[1024] = "";
    for (size_t i = 0; i < count; i++) {
        void *library = dlopen(names[i], LOAD_FLAGS);
        if (library)
            return library;
        size_t used = strlen(causes);
        snprintf(causes + used, sizeof causes - used, "%s; ", dlerror());
    }
    host->log(UCS_LOG_LEVEL_ERROR,
              "bootstrap: cannot load MPI: %sset FERRULE_BOOTSTRAP_MPI_LIBRARY to the launcher's",
              causes);
    return NULL;
}

/* A program that names one of these variables has its own copy, which is then the real one. */
static mpi_handle variable(void *library, const char *name)
{
    void *global = dlsym(RTLD_DEFAULT, name);
    return (mpi_handle)(global ? global : dlsym(library, name));
}

static bool bind_open_mpi(mpi_binding *mpi, void *library)
{
    if (!dlsym(library, "ompi_mpi_comm_world"))
        return false;
    mpi->world = variable(library, "ompi_mpi_comm_world");
    mpi->byte = variable(library, "ompi_mpi_byte");
    mpi->errors_return = variable(library, "ompi_mpi_errors_return");
    mpi->in_place = (void *)1;
    mpi->status_ignore = NULL;
    return mpi->byte && mpi->errors_return;
}

/* MPICH can also be built with the interface of MPI 5, whose handles are neither kind. */
static bool bind_mpich(mpi_binding *mpi, void *library)
{
    char version[MPI_LONGEST_TEXT] = "";
    int length, (*get_version)(char *, int *) = dlsym(library, "MPI_Get_library_version");
    if (!get_version || get_version(version, &length) != MPI_OK || !dlsym(library, "MPIR_Dup_fn") ||
        !(strstr(version, "MPICH") || strstr(version, "Intel(R) MPI")))
        return false;
    mpi->world = 0x44000000;
    mpi->byte = 0x4c00010d;
    mpi->errors_return = 0x54000001;
    mpi->in_place = (void *)-1;
    mpi->status_ignore = (void *)1;
    return true;
}

static bool bind_functions(mpi_binding *mpi, void *library)
{
    const struct {
        const char *name;
        void *field;
    } functions[] = {
        {"MPI_Initialized", &mpi->initialized},
        {"MPI_Finalized", &mpi->finalized},
        {"MPI_Init_thread", &mpi->init_thread},
        {"MPI_Finalize", &mpi->finalize},
        {"MPI_Error_string", &mpi->error_string},
        {"MPI_Comm_dup", &mpi->comm_dup},
        {"MPI_Comm_free", &mpi->comm_free},
        {"MPI_Comm_set_errhandler", &mpi->comm_set_errhandler},
        {"MPI_Comm_rank", &mpi->comm_rank},
        {"MPI_Comm_size", &mpi->comm_size},
        {"MPI_Ibarrier", &mpi->ibarrier},
        {"MPI_Iallgather", &mpi->iallgather},
        {"MPI_Test", &mpi->test},
    };
    for (size_t i = 0; i < fr_count_of(functions); i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address)
            return false;
        memcpy(functions[i].field, &address, sizeof address);
    }
    return true;
}

bool mpi_bind(mpi_binding *mpi, const char *wanted, const ferrule_host_t *host)
{
    void *library = find_loaded(wanted);
    if (!library)
        library = load(wanted, host);
    bool bound = library && (bind_open_mpi(mpi, library) || bind_mpich(mpi, library)) &&
                 bind_functions(mpi, library);
    dlerror(); /* leave the program no stale error */
    if (library && !bound)
        host->log(UCS_LOG_LEVEL_ERROR, "bootstrap: the MPI library is unsupported: it must have "
                                       "MPI 3, with Open MPI's or MPICH's binary interface");
    return bound;
}
