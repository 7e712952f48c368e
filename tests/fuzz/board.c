/* Any boards, through all that `ferrule inspect` does with them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "input.h"
#include "inspect/formats.h"
#include "inspect/host/boards.h"
#include "inspect/jobs.h"
#include "inspect/print.h"
#include "inspect/verdict/verdict.h"

enum {
    MOST_BOARDS = 4,
    MOST_ITEMS = 8, /* records, or operations */
    HEAD = offsetof(ferrule_board_t, text),
    TEXT = 32,
    SURVEY_HEAD = offsetof(ferrule_board_survey_t, operations),
    COLUMNS = 100,
};

static void place(int fd, size_t offset, input *in, size_t length)
{
    input part = take_part(in, length);
    require(pwrite(fd, part.at, part.left, (off_t)offset) == (ssize_t)part.left);
}

/* A board is mostly empty, so an input gives only the start of each part, and the text's end. */
static void read_board(report *all, input *in)
{
    int fd = memfd_create(FERRULE_BOARD_NAME, 0);
    uint8_t process = take_byte(in);
    size_t operations = take_byte(in) % MOST_ITEMS, records = take_byte(in) % MOST_ITEMS;
    require(ftruncate(fd, FERRULE_BOARD_PEERS_AT) == 0);
    place(fd, 0, in, HEAD + TEXT);
    place(fd, offsetof(ferrule_board_t, surveys) - TEXT, in,
          TEXT + SURVEY_HEAD + operations * sizeof(ferrule_board_operation_t));
    place(fd, FERRULE_BOARD_PEERS_AT, in, records * sizeof(ferrule_board_peer_t));
    report_worker *worker = boards_read(all, fd, UINT32_MAX - process % MOST_BOARDS);
    if (worker) {
        worker->state = process / 4 % PROCESS_STATES;
        worker->launcher_pid = process / 16 % 4;
        worker->host = process / 64 ? "far" : "near";
    }
    close(fd);
}

static void check_names(const report *all)
{
    for (size_t i = 0; i < all->worker_count; i++) {
        const report_worker *a = all->workers[i];
        require(a->job->workers[a->index] == a);
        for (size_t j = 0; j < i; j++) {
            const report_worker *b = all->workers[j];
            require(a->job == b->job ? strcmp(a->label, b->label) != 0
                                     : strcmp(a->job->name, b->job->name) != 0);
        }
    }
}

static void check_text(const char *text)
{
    for (int column = 0; *text; text++) {
        column = *text == '\n' ? 0 : column + ((*text & 0xc0) != 0x80);
        require(column <= COLUMNS && (*text == '\n' || (unsigned char)*text >= ' '));
    }
}

void try_input(input *in)
{
    report all = {0};
    for (int i = 0; i < MOST_BOARDS && in->left; i++)
        read_board(&all, in);
    jobs_connect(&all);
    check_names(&all);
    verdict_reach(&all, 0);

    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    print_report(&all, PRINT_WHAT_MATTERS, stream);
    fflush(stream);
    check_text(text);
    json_write(&all, stream);
    prometheus_write(&all, stream);
    html_write(&all, stream);
    fclose(stream);
    free(text);
    report_free(&all);
}

/* One of two ranks, each of which waits for the other. */
static void seed_rank(int rank, ferrule_board_kind_t kind, const char *client)
{
    static ferrule_board_t board;
    board = (ferrule_board_t){.magic = FERRULE_BOARD_MAGIC,
                              .version = FERRULE_BOARD_VERSION,
                              .id = 1 + rank,
                              .created_at = 1,
                              .rank = rank,
                              .size = 2,
                              .progress_at = UINT64_MAX,
                              .busy_at = 1,
                              .peer_count = 1,
                              .program = "caf\xc3\xa9",
                              .text = "\0eth0\0a reason"};
    snprintf(board.client, sizeof board.client, "%s", client);
    board.surveys[0].at = UINT64_MAX;
    board.surveys[0].count = 2;
    board.surveys[0].operations[0] = (ferrule_board_operation_t){
        1, (uint64_t)!rank << 32, UINT64_MAX, 8, FERRULE_BOARD_NO_PEER, FERRULE_BOARD_RECEIVE, 1,
        0};
    board.surveys[0].operations[1] =
        (ferrule_board_operation_t){1, 7, UINT64_MAX, 8, 0, kind, 1, 0};
    ferrule_board_peer_t peer = {.id = 2 - rank,
                                 .rank = !rank,
                                 .state = kind % FERRULE_BOARD_STATES,
                                 .transport = FERRULE_BOARD_TCP,
                                 .local = 1,
                                 .devices = {1},
                                 .why_not_shm = 6};
    seed_add((uint8_t[]){(uint8_t)rank, 2, 1}, 3);
    seed_add(&board, HEAD + TEXT);
    seed_add((const char *)&board + offsetof(ferrule_board_t, surveys) - TEXT,
             TEXT + SURVEY_HEAD + 2 * sizeof(ferrule_board_operation_t));
    seed_add(&peer, sizeof peer);
}

void write_seeds(void)
{
    for (ferrule_board_kind_t kind = 0; kind < FERRULE_BOARD_KINDS; kind++) {
        for (int mpi = 0; mpi < 2; mpi++) {
            seed_rank(0, kind, mpi ? "libmpich.so.12" : "");
            seed_rank(1, kind, mpi ? "libmpich.so.12" : "");
            seed_end();
        }
    }
}
