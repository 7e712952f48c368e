/* Reads the next rank's window: one region or, given an argument, several in a dynamic window. */
#include <mpi.h>
#include <stdio.h>

enum {
    REGIONS = 7,
    SPACING = 64,
};

static long memory[REGIONS][SPACING];

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank, size, dynamic = argc > 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    MPI_Win window;
    if (dynamic)
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    else
        MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

    /* Open MPI 4's UCX layer loses regions that are attached out of order. */
    MPI_Aint places[REGIONS];
    for (int step = 0; step < REGIONS; step++) {
        int i = (2 * step + 1) % REGIONS;
        memory[i][0] = rank * REGIONS + i;
        places[i] = i * (MPI_Aint)sizeof memory[i];
        if (dynamic) {
            MPI_Win_attach(window, memory[i], sizeof(long));
            MPI_Get_address(memory[i], &places[i]);
        }
    }
    MPI_Sendrecv_replace(places, REGIONS, MPI_AINT, previous, 0, next, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);

    int wrong = 0;
    for (int i = 0; i < REGIONS; i++) {
        long value = -1;
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
        MPI_Get(&value, 1, MPI_LONG, next, places[i], 1, MPI_LONG, window);
        MPI_Win_unlock(next, window);
        wrong += value != next * REGIONS + i;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; dynamic && i < REGIONS; i++)
        MPI_Win_detach(window, memory[i]);
    MPI_Win_free(&window);
    MPI_Finalize();
    printf("rank %d read %d wrong values\n", rank, wrong);
    return fflush(stdout);
}
