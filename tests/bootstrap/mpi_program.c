/* An MPI program that uses bootstrap for a while. Its MPI must be undisturbed, and outlive that. */
#include <ferrule/bootstrap.h>
#include <mpi.h>
#include <stdio.h>

static void gather(ferrule_bootstrap_h job, int rank, int size)
{
    int ranks[8];
    if (size > 8 || ferrule_bootstrap_allgather(job, &rank, sizeof rank, ranks) != UCS_OK ||
        ranks[size - 1] != size - 1)
        MPI_Abort(MPI_COMM_WORLD, 1);
    printf("rank %u of %u by %s\n", ferrule_bootstrap_rank(job), ferrule_bootstrap_size(job),
           ferrule_bootstrap_method(job));
}

int main(void)
{
    int rank, size, sum = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    ferrule_bootstrap_h job;
    if (ferrule_bootstrap_create(NULL, &job) != UCS_OK)
        return 1;

    /* The ranks start the two collectives in different orders, so these must not be confused. */
    MPI_Request request;
    if (rank != 0)
        gather(job, rank, size);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    if (rank == 0)
        gather(job, rank, size);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    ferrule_bootstrap_destroy(job);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return sum != size * (size - 1) / 2;
}
