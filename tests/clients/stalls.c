/*
 * Usage: stalls SCENE faulty|sound
 * Three ranks play one scene over and over, with a barrier after each round, until they are killed.
 * The faulty version never gets through its first round. stalls.py says what each must be called.
 */
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    RANKS = 3,
    SENT = 4242,
    MISTAKEN = 4343,
    LONG_MESSAGE = 1 << 20,
    FLOOD_MESSAGE = 2048,
    FLOOD_COUNT = 256,
};

static int rank, previous;
static bool faulty;
static MPI_Comm reversed;
static char buffer[LONG_MESSAGE];

/*
 * The MPIs are made to yield as they poll, and on a busy machine each yield costs a time slice. A
 * rank that also sleeps would then poll so seldom that it passed for one at work.
 */
static _Atomic bool sleeps_instead;

int sched_yield(void)
{
    return sleeps_instead ? 0 : (int)syscall(SYS_sched_yield);
}

static void send_to(int to, int tag, MPI_Comm communicator)
{
    MPI_Send(buffer, 8, MPI_BYTE, to, tag, communicator);
}

static void receive_from(int from, int tag, MPI_Comm communicator)
{
    MPI_Recv(buffer, sizeof buffer, MPI_BYTE, from, tag, communicator, MPI_STATUS_IGNORE);
}

static void compute(int milliseconds)
{
    clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        continue;
}

/* Messages that do not match */

static void mismatch(void)
{
    if (rank == 1)
        send_to(0, SENT, MPI_COMM_WORLD);
    if (rank == 0)
        receive_from(1, faulty ? MISTAKEN : SENT, MPI_COMM_WORLD);
}

static void finalize(void)
{
    mismatch();
    sleeps_instead = faulty;
    if (faulty)
        exit(MPI_Finalize());
}

static void synchronous(void)
{
    if (rank == 1)
        MPI_Ssend(buffer, LONG_MESSAGE, MPI_BYTE, 0, SENT, MPI_COMM_WORLD);
    else
        mismatch();
}

static void probe(void)
{
    if (rank == 0)
        MPI_Probe(1, faulty ? MISTAKEN : SENT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    mismatch();
}

static void communicator(void)
{
    if (rank == 0)
        send_to(0, SENT, reversed);
    if (rank == 2)
        receive_from(faulty ? 0 : 2, SENT, faulty ? MPI_COMM_WORLD : reversed);
}

static void renumbered(void)
{
    if (rank == 0)
        send_to(0, SENT, reversed);
    if (rank == 2)
        receive_from(2, faulty ? MISTAKEN : SENT, reversed);
    MPI_Barrier(reversed);
}

static void source(void)
{
    if (rank == 2)
        send_to(0, SENT, MPI_COMM_WORLD);
    if (rank == 0)
        receive_from(faulty ? 1 : 2, SENT, MPI_COMM_WORLD);
}

static void collective(void)
{
    if (rank == 2 && faulty)
        receive_from(1, MPI_ANY_TAG, MPI_COMM_WORLD);
    MPI_Bcast(buffer, 8, MPI_BYTE, 1, MPI_COMM_WORLD);
}

/* Cycles */

static void pass_round(MPI_Comm ring, bool started)
{
    int place;
    MPI_Comm_rank(ring, &place);
    bool starts = started && place == 0;
    if (starts)
        send_to(1, SENT, ring);
    receive_from((place + RANKS - 1) % RANKS, SENT, ring);
    if (!starts)
        send_to((place + 1) % RANKS, SENT, ring);
}

static void ring(void)
{
    pass_round(MPI_COMM_WORLD, true);
}

/* As a library might, each rank also keeps a receive posted that anybody could match. */
static void cycle(void)
{
    static MPI_Request standing = MPI_REQUEST_NULL;
    static int word;
    if (standing == MPI_REQUEST_NULL)
        MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &standing);
    pass_round(MPI_COMM_WORLD, !faulty);
}

static void subcommunicator(void)
{
    pass_round(reversed, !faulty);
}

/* Ranks that keep others waiting */

static void computing(void)
{
    while (rank == 1 && faulty)
        compute(1000);
    compute(rank == 1 ? 20 : 0);
    mismatch();
}

static void flood(void)
{
    while (rank == 1 && faulty)
        pause();
    for (int i = 0; i < FLOOD_COUNT; i++) {
        if (rank == 0)
            MPI_Send(buffer, FLOOD_MESSAGE, MPI_BYTE, 1, SENT, MPI_COMM_WORLD);
        if (rank == 1)
            receive_from(0, SENT, MPI_COMM_WORLD);
    }
}

/* Jobs that look like a cycle, and are not stuck */

static void test_for_ever(void (*meanwhile)(void))
{
    MPI_Request request;
    MPI_Irecv(buffer, 8, MPI_BYTE, previous, SENT, MPI_COMM_WORLD, &request);
    for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        meanwhile();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void compute_a_little(void)
{
    compute(1);
}

static void nap(void)
{
    usleep(500);
}

static void overlap(void)
{
    test_for_ever(compute_a_little);
}

static void napping(void)
{
    sleeps_instead = true;
    test_for_ever(nap);
}

/* In the rest, ranks 0 and 1 have receives posted from each other, and rank 2 sleeps. */

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it cannot follow a request that is returned
static MPI_Request face_each_other(void)
{
    MPI_Request request;
    while (rank == 2)
        pause();
    MPI_Irecv(buffer, 8, MPI_BYTE, !rank, SENT, MPI_COMM_WORLD, &request);
    return request;
}

static void bursts(void)
{
    MPI_Request request = face_each_other();
    sleeps_instead = true;
    for (int done = 0; !done; usleep(150000))
        for (double end = MPI_Wtime() + 0.002; MPI_Wtime() < end;)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void *send_when_woken(void *unused)
{
    pause();
    send_to(!rank, SENT, MPI_COMM_WORLD);
    return unused;
}

static void thread(void)
{
    pthread_t sender;
    MPI_Request request = face_each_other();
    if (rank == 0)
        pthread_create(&sender, NULL, send_when_woken, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void window(void)
{
    static char exposed[64];
    MPI_Win shared;
    MPI_Group world, origin;
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, (int[]){2}, &origin);
    if (rank == 0)
        MPI_Win_post(origin, 0, shared);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Request request = face_each_other();
    if (rank == 0) {
        MPI_Win_wait(shared);
        send_to(1, SENT, MPI_COMM_WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {
        {"mismatch", mismatch},
        {"finalize", finalize},
        {"synchronous", synchronous},
        {"probe", probe},
        {"communicator", communicator},
        {"renumbered", renumbered},
        {"source", source},
        {"collective", collective},
        {"ring", ring},
        {"cycle", cycle},
        {"subcommunicator", subcommunicator},
        {"computing", computing},
        {"flood", flood},
        {"overlap", overlap},
        {"napping", napping},
        {"bursts", bursts},
        {"thread", thread},
        {"window", window},
    };
    void (*play)(void) = NULL;
    for (size_t i = 0; argc == 3 && i < sizeof scenes / sizeof *scenes; i++)
        play = strcmp(argv[1], scenes[i].name) == 0 ? scenes[i].play : play;
    if (!play)
        return EXIT_FAILURE;
    faulty = strcmp(argv[2], "faulty") == 0;

    int level = play == thread ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Sendrecv(buffer, 1, MPI_BYTE, next, 0, buffer + 1, 1, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d is process %d under %d\n", rank, getpid(), getppid());
    fflush(stdout);
    for (;; MPI_Barrier(MPI_COMM_WORLD))
        play();
}
