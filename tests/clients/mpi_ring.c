/* A little MPI traffic: a program, and with -shared a plug-in for unloading_host.c. */
#include <mpi.h>
#include <stdio.h>

int run_ring(void);

int run_ring(void)
{
    int rank, size, received = -1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int before = (rank + size - 1) % size;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &received, 1, MPI_INT, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (received != before)
        return 1;
    printf("rank %d has finished with MPI\n", rank);
    return fflush(stdout);
}

int main(void)
{
    return run_ring();
}
