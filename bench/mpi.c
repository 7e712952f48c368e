/*
 * Usage: mpiexec -n 2 mpi
 *
 * Prints the seconds for each message: of 8 bytes bouncing, of 8 bytes in windows of 64, and of
 * 1 MiB in windows of 64. The receiver acknowledges each window, as in the OSU benchmarks.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 64,
    LONGEST = 1 << 20,
};

static int rank;
static char *buffer;

/* Each of these returns how many messages it has passed. */
static int bounce(int length)
{
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender)
            MPI_Send(buffer, length, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer, length, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return 2;
}

static int pass_window(int length)
{
    MPI_Request requests[WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        if (rank == 0)
            MPI_Isend(buffer, length, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(buffer, length, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
    return WINDOW;
}

static double measure(int (*pass)(int length), int length, int count)
{
    for (int i = 0; i <= count / 10; i++)
        pass(length);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime(), messages = 0;
    for (int i = 0; i < count; i++)
        messages += pass(length);
    return (MPI_Wtime() - start) / messages;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    buffer = aligned_alloc(4096, LONGEST);
    if (!buffer)
        return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    memset(buffer, 1, LONGEST);
    double latency = measure(bounce, 8, 100000);
    double small = measure(pass_window, 8, 10000);
    double large = measure(pass_window, LONGEST, 10);
    if (rank == 0)
        printf("figures: %g %g %g\n", latency, small, large);
    free(buffer);
    return MPI_Finalize();
}
