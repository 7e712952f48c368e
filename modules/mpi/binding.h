/*
 * The few MPI calls that bootstrap needs, for whichever MPI the process has.
 *
 * MPI has two common binary interfaces: Open MPI's handles are pointers, and MPICH's are integers.
 * A module linked with one would crash in a program that uses the other, so this one is linked with
 * neither.
 */
#ifndef MPI_BINDING_H
#define MPI_BINDING_H

#include <ferrule/module.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Either kind of handle. The 64-bit little-endian processors that Ferrule runs on pass an integer
 * in the low half of the register that would hold a pointer, and store it in the low half of a
 * zeroed variable, so one set of prototypes serves both.
 */
typedef uintptr_t mpi_handle;

enum {
    MPI_OK = 0,
    MPI_ALL_THREADS = 3,    /* MPI_THREAD_MULTIPLE */
    MPI_LONGEST_TEXT = 8192 /* of a version or an error, in either interface */
};

typedef struct {
    mpi_handle world, byte, errors_return;
    void *in_place, *status_ignore;

    int (*initialized)(int *flag);
    int (*finalized)(int *flag);
    int (*init_thread)(int *argc, char ***argv, int required, int *provided);
    int (*finalize)(void);
    int (*error_string)(int error, char *text, int *length);
    int (*comm_dup)(mpi_handle comm, mpi_handle *copy);
    int (*comm_free)(mpi_handle *comm);
    int (*comm_set_errhandler)(mpi_handle comm, mpi_handle handler);
    int (*comm_rank)(mpi_handle comm, int *rank);
    int (*comm_size)(mpi_handle comm, int *size);
    int (*ibarrier)(mpi_handle comm, mpi_handle *request);
    int (*iallgather)(const void *mine, int count, mpi_handle type, void *all, int count_each,
                      mpi_handle all_type, mpi_handle comm, mpi_handle *request);
    int (*test)(mpi_handle *request, int *flag, void *status);
} mpi_binding;

/*
 * Binds to the MPI that the process has loaded. Failing that it loads, for good, the file `wanted`,
 * or if that is empty the library that suits the launcher. Failures are logged.
 */
bool mpi_bind(mpi_binding *mpi, const char *wanted, const ferrule_host_t *host);

#endif
