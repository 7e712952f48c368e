/*
 * Usage: mpiexec -n 2 patterns SOCKET
 *
 * What applications do with MPI: both ranks send at once, write what they send, and read what they
 * receive. Each rank takes lines of "PATTERN SIZE COUNT" from the Unix socket, and answers with the
 * seconds for one step. It sleeps in between, so that libraries can take short turns. Every step
 * checks what it has received.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define POOL_BYTES ((size_t)128 << 20) /* more than a cache holds */
#define WINDOW_BYTES ((size_t)64 << 10)

enum {
    RANKS = 2,
    PROBED_MESSAGES = 8,
    PUTS = 64,
    PUT_SPACING = 16,             /* words */
    COUNTER = PUTS * PUT_SPACING, /* its place in the window */
};

static int rank, peer;
static uint64_t *outgoing, *incoming; /* two pools */
static uint64_t *exposed;             /* the window's memory */
static MPI_Win window;
static uint64_t steps; /* so far, which makes each step's data differ */

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "patterns: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static uint64_t seed_of(int sender)
{
    return steps * RANKS + (uint64_t)sender;
}

static void write_words(uint64_t *words, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = seed + i;
}

static void read_words(const uint64_t *words, size_t bytes, uint64_t seed, uint64_t slope)
{
    uint64_t wrong = 0;
    for (size_t i = 0; i < bytes / sizeof *words; i++, seed += slope)
        wrong |= words[i] ^ seed;
    require(!wrong, "the data is wrong");
}

static void swap(const void *out, void *in, int count, MPI_Datatype type)
{
    MPI_Request requests[2];
    MPI_Irecv(in, count, type, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, count, type, peer, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* The patterns. Each makes one step. */

static void exchange_at(size_t offset, size_t bytes)
{
    uint64_t *out = outgoing + offset / sizeof *out, *in = incoming + offset / sizeof *in;
    write_words(out, bytes, seed_of(rank));
    swap(out, in, (int)bytes, MPI_BYTE);
    read_words(in, bytes, seed_of(peer), 1);
}

static void exchange(size_t bytes)
{
    exchange_at(0, bytes);
}

static void exchange_cold(size_t bytes)
{
    exchange_at(steps % (POOL_BYTES / bytes) * bytes, bytes);
}

/* The face of a cube whose rows lie a plane apart, as a derived datatype. */
static void face(size_t edge)
{
    static MPI_Datatype type;
    static size_t type_edge;
    size_t plane = edge * edge, row = edge * sizeof *outgoing;
    if (type_edge != edge) {
        MPI_Type_vector((int)edge, (int)edge, (int)plane, MPI_UINT64_T, &type);
        MPI_Type_commit(&type);
        type_edge = edge;
    }
    for (size_t i = 0; i < edge; i++)
        write_words(outgoing + i * plane, row, seed_of(rank) + i);
    swap(outgoing, incoming, 1, type);
    for (size_t i = 0; i < edge; i++)
        read_words(incoming + i * plane, row, seed_of(peer) + i, 1);
}

static void allreduce(size_t bytes)
{
    write_words(outgoing, bytes, seed_of(rank));
    MPI_Allreduce(outgoing, incoming, (int)(bytes / sizeof *outgoing), MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
    read_words(incoming, bytes, seed_of(rank) + seed_of(peer), RANKS);
}

static void all_to_all(size_t bytes)
{
    size_t words = bytes / sizeof *outgoing;
    for (size_t to = 0; to < RANKS; to++)
        write_words(outgoing + to * words, bytes, seed_of(rank) + to);
    MPI_Alltoall(outgoing, (int)bytes, MPI_BYTE, incoming, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < RANKS; from++)
        read_words(incoming + (size_t)from * words, bytes, seed_of(from) + (uint64_t)rank, 1);
}

/* Messages of every scale up to `most` bytes, whose receiver must ask how long each is. */
static void probe(size_t most)
{
    MPI_Request requests[PROBED_MESSAGES];
    for (size_t i = 0; i < PROBED_MESSAGES; i++) {
        uint64_t *out = outgoing + i * most / sizeof *out;
        size_t bytes = most >> (seed_of(rank) + 3 * i) % 11;
        write_words(out, bytes, seed_of(rank) + i);
        MPI_Isend(out, (int)bytes, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[i]);
    }
    for (size_t i = 0; i < PROBED_MESSAGES; i++) {
        MPI_Status status;
        int bytes;
        MPI_Probe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        MPI_Recv(incoming, bytes, MPI_BYTE, status.MPI_SOURCE, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        read_words(incoming, (size_t)bytes, seed_of(peer) + i, 1);
    }
    MPI_Waitall(PROBED_MESSAGES, requests, MPI_STATUSES_IGNORE);
}

/* Both ranks draw numbers from a counter at rank 0, as workers that share out tasks do. */
static void draw_number(size_t unused)
{
    (void)unused;
    static uint64_t least;
    uint64_t one = 1, drawn;
    MPI_Fetch_and_op(&one, &drawn, MPI_UINT64_T, 0, COUNTER, MPI_SUM, window);
    MPI_Win_flush(0, window);
    require(drawn >= least, "the counter gave a number twice");
    least = drawn + 1;
}

static void check_counter(uint64_t draws)
{
    static uint64_t total = COUNTER; /* as allocate() left it */
    total += RANKS * draws;
    require(rank != 0 || exposed[COUNTER] == total, "the counter has lost a draw");
}

static void scatter_puts(size_t unused)
{
    (void)unused;
    write_words(outgoing, PUTS * sizeof *outgoing, seed_of(rank));
    for (int i = 0; i < PUTS; i++)
        MPI_Put(&outgoing[i], 1, MPI_UINT64_T, peer, (MPI_Aint)i * PUT_SPACING, 1, MPI_UINT64_T,
                window);
    MPI_Win_flush(peer, window);
}

static void check_puts(uint64_t unused)
{
    (void)unused;
    for (size_t i = 0; i < PUTS; i++)
        require(exposed[i * PUT_SPACING] == seed_of(peer) + i, "a put is missing");
}

typedef struct {
    const char *name;
    void (*step)(size_t size);
    void (*check)(uint64_t count); /* for a pattern whose results show only after a barrier */
} pattern;

static const pattern patterns[] = {
    {"exchange", exchange, NULL},
    {"exchange-cold", exchange_cold, NULL},
    {"face", face, NULL},
    {"allreduce", allreduce, NULL},
    {"all-to-all", all_to_all, NULL},
    {"probe", probe, NULL},
    {"counter", draw_number, check_counter},
    {"puts", scatter_puts, check_puts},
};

/* Playing them */

static double play(const pattern *chosen, size_t size, uint64_t count)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (uint64_t i = 0; i < count; i++) {
        steps++;
        chosen->step(size);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    if (chosen->check)
        chosen->check(count);
    return seconds / (double)count;
}

static double play_line(char *line)
{
    const char *name = strtok(line, " "), *size = strtok(NULL, " "), *count = strtok(NULL, " ");
    for (size_t i = 0; count && i < sizeof patterns / sizeof *patterns; i++) {
        if (strcmp(name, patterns[i].name) == 0) {
            size_t bytes = strtoull(size, NULL, 10);
            uint64_t times = strtoull(count, NULL, 10);
            play(&patterns[i], bytes, times / 8 + 1);
            return play(&patterns[i], bytes, times);
        }
    }
    require(false, "there is no such pattern");
    return 0;
}

static uint64_t *allocate(size_t bytes)
{
    uint64_t *memory = malloc(bytes);
    require(memory, "there is no memory");
    write_words(memory, bytes, 0);
    return memory;
}

static void open_window(void)
{
    exposed = allocate(WINDOW_BYTES);
    MPI_Win_create(exposed, WINDOW_BYTES, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Barrier(MPI_COMM_WORLD); /* a rank that sleeps could not grant a lock */
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(argc == 2 && ranks == RANKS, "usage: mpiexec -n 2 patterns SOCKET");
    peer = !rank;
    outgoing = allocate(POOL_BYTES);
    incoming = allocate(POOL_BYTES);
    open_window();

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    require(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "cannot connect");
    FILE *orders = fdopen(fd, "r");
    for (char line[128]; fgets(line, sizeof line, orders);)
        dprintf(fd, "%g\n", play_line(line));
    fclose(orders);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
