/*
 * A board is copied with pread() and never mapped: a mapping would allocate its holes at the job's
 * expense, and raise SIGBUS if the file shrank. Only the copy is checked and used.
 */
#include "boards.h"
#include "procfs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum {
    SURVEY_ATTEMPTS = 8,
    TEXT_LIMIT = 255, /* of one string */
    TEXT_SIZE = sizeof((ferrule_board_t *)0)->text,
};

typedef ferrule_board_peer_t record;

typedef struct {
    report *all;
    int fd;
    uint64_t now;
    struct timespec date;
    ferrule_board_t board; /* with the survey that was copied in the first place */
    bool has_survey;
    record *records;
    report_peer **peers;          /* for each record */
    const char *texts[TEXT_SIZE]; /* clean copies by offset, since records share them */
} reading;

#define FIELD_TEXT(all, field) report_text(all, field, sizeof(field))

/* Copying */

static bool copy(int fd, void *into, size_t size, size_t offset)
{
    return pread(fd, into, size, (off_t)offset) == (ssize_t)size;
}

static bool copy_head(int fd, ferrule_board_t *board)
{
    return copy(fd, board, offsetof(ferrule_board_t, text), 0);
}

static bool copy_survey(int fd, ferrule_board_survey_t *survey)
{
    const size_t head = offsetof(ferrule_board_survey_t, operations);
    const size_t counter = offsetof(ferrule_board_t, surveys_made);
    for (int attempt = 0; attempt < SURVEY_ATTEMPTS; attempt++) {
        uint64_t before, after;
        if (!copy(fd, &before, sizeof before, counter))
            return false;
        size_t at = offsetof(ferrule_board_t, surveys) + before % 2 * sizeof *survey;
        if (copy(fd, survey, head, at) && survey->count <= FERRULE_BOARD_OPERATIONS &&
            copy(fd, survey->operations, survey->count * sizeof *survey->operations, at + head) &&
            copy(fd, &after, sizeof after, counter) && after == before)
            return true;
    }
    return false;
}

/*
 * Each part refers only to parts that were written before it, so it is copied before them.
 * Records must take up real memory, or a board of holes could cost the reader far more than it cost
 * the writer. Returns what is wrong, or null.
 */
static const char *copy_board(reading *from)
{
    ferrule_board_t *board = &from->board;
    const size_t tail = offsetof(ferrule_board_t, forgotten_resumes);
    struct stat file;
    from->has_survey = copy_survey(from->fd, &board->surveys[0]);
    if (!copy_head(from->fd, board) || fstat(from->fd, &file) != 0)
        return "is cut short";
    if (board->peer_count > BOARDS_RECORD_LIMIT)
        return report_format(from->all, "claims more than %d peers", BOARDS_RECORD_LIMIT);
    size_t size = board->peer_count * sizeof(record);
    if (size / 512 > (size_t)file.st_blocks)
        return "claims more peers than it holds";

    from->records = malloc(size + 1);
    from->peers = calloc(board->peer_count + 1, sizeof(report_peer *));
    if (!from->records || !from->peers)
        return "is too large for the memory that is left";
    if (!copy(from->fd, from->records, size, FERRULE_BOARD_PEERS_AT) ||
        !copy(from->fd, (char *)board + tail, sizeof *board - tail, tail) ||
        !copy(from->fd, board->text, TEXT_SIZE, offsetof(ferrule_board_t, text)))
        return "is cut short";
    return NULL;
}

/* Values */

static double age_of(const reading *from, uint64_t time)
{
    if (!time)
        return -1;
    return time < from->now ? (double)(from->now - time) / 1e9 : 0;
}

static double age_or(const reading *from, uint64_t time, double otherwise)
{
    return time ? age_of(from, time) : otherwise;
}

static double older(double a, double b)
{
    return a > b ? a : b;
}

static double newer(double a, double b)
{
    return a < 0 || (b >= 0 && b < a) ? b : a;
}

static const char *text_at(reading *from, ferrule_board_text_t offset)
{
    if (!offset || offset >= TEXT_SIZE)
        return "";
    size_t room = TEXT_SIZE - offset;
    if (!from->texts[offset])
        from->texts[offset] = report_text(from->all, from->board.text + offset,
                                          room < TEXT_LIMIT ? room : TEXT_LIMIT);
    return from->texts[offset];
}

/* Peers */

static bool lists(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; (at = strstr(at, name)); at++) {
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length]))
            return true;
    }
    return false;
}

static void add_devices(reading *from, report_peer *peer, const record *channel)
{
    for (size_t i = 0; i < FERRULE_BOARD_DEVICES; i++) {
        const char *name = text_at(from, channel->devices[i]);
        if (!*peer->devices)
            peer->devices = name;
        else if (*name && strlen(peer->devices) < TEXT_LIMIT && !lists(peer->devices, name))
            peer->devices = report_format(from->all, "%s,%s", peer->devices, name);
    }
}

static void keep_first(reading *from, const char **text, ferrule_board_text_t offset)
{
    if (!**text)
        *text = text_at(from, offset);
}

/* The first of a peer's records is the most alive. */
static report_peer start_peer(reading *from, const record *channel)
{
    return (report_peer){
        .id = channel->id,
        .pid = channel->pid,
        .rank = -1,
        .address = FIELD_TEXT(from->all, channel->address),
        .state = channel->state,
        .transport = channel->transport,
        .ended_age = channel->state >= FERRULE_BOARD_CLOSED ? age_of(from, channel->ended_at) : -1,
        .moved_age = -1,
        .oldest_age = -1,
        .held_age = -1,
        .devices = "",
        .cause = "",
        .why_not_shm = "",
        .why_not_rdma = "",
    };
}

static void add_record(reading *from, report_peer *peer, const record *channel)
{
    report_add_traffic(&peer->traffic, &channel->traffic);
    if (peer->rank < 0 && channel->rank >= 0)
        peer->rank = channel->rank;
    peer->local |= channel->local != 0;
    peer->at_limit |= channel->at_limit != 0;
    peer->queued += channel->queued;
    peer->outstanding += channel->outstanding;
    peer->unreceived += channel->unreceived;
    peer->resumes += channel->resumes;
    peer->errors += channel->errors;
    peer->moved_age = newer(peer->moved_age, age_of(from, channel->moved_at));
    peer->oldest_age = older(peer->oldest_age, age_of(from, channel->oldest_at));
    peer->held_age = older(peer->held_age, age_of(from, channel->held_since));
    add_devices(from, peer, channel);

    /* A spare channel that the peer closed has a cause too, which is no news while another lives.
     */
    if (channel->errors || channel->resumes || peer->state != FERRULE_BOARD_OPEN)
        keep_first(from, &peer->cause, channel->cause);
    keep_first(from, &peer->why_not_shm, channel->why_not_shm);
    keep_first(from, &peer->why_not_rdma, channel->why_not_rdma);
}

/* A peer whose id is not known may be any, so its record stands alone. */
static int compare_peers(const record *a, const record *b)
{
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    if (a->transport != b->transport)
        return a->transport - b->transport;
    return a->id ? 0 : ORDER(a, b);
}

/* Among channels that have all ended, the last to end tells how matters stand. */
static int compare_records(const void *left, const void *right)
{
    static const int deadness[FERRULE_BOARD_STATES] = {
        [FERRULE_BOARD_RESUMING] = 1, [FERRULE_BOARD_CONNECTING] = 2, [FERRULE_BOARD_CLOSED] = 3,
        [FERRULE_BOARD_LEFT] = 3,     [FERRULE_BOARD_LOST] = 3,
    };
    const record *a = *(const record *const *)left, *b = *(const record *const *)right;
    int order = compare_peers(a, b);
    if (!order)
        order = deadness[a->state] - deadness[b->state];
    if (!order)
        order = ORDER(b->ended_at, a->ended_at);
    return order ? order : ORDER(b->state, a->state);
}

static void read_peers(reading *from, report_worker *worker)
{
    const record **sorted = report_allocate(from->all, from->board.peer_count, sizeof(record *));
    size_t count = 0;
    for (const record *each = from->records; each < from->records + from->board.peer_count;
         each++) {
        if (each->state < FERRULE_BOARD_STATES && each->transport < FERRULE_BOARD_TRANSPORTS)
            sorted[count++] = each;
    }
    qsort(sorted, count, sizeof(record *), compare_records);

    worker->peers = report_allocate(from->all, count, sizeof *worker->peers);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_peers(sorted[i - 1], sorted[i]) != 0)
            worker->peers[worker->peer_count++] = start_peer(from, sorted[i]);
        report_peer *peer = &worker->peers[worker->peer_count - 1];
        add_record(from, peer, sorted[i]);
        from->peers[sorted[i] - from->records] = peer;
    }
}

/* The worker */

static void read_survey(reading *from, report_worker *worker)
{
    const ferrule_board_survey_t *survey = &from->board.surveys[0];
    worker->survey_age = age_or(from, from->has_survey ? survey->at : 0, worker->age);
    worker->omits_receives = !from->has_survey || survey->omits_receives;
    worker->omits_others = !from->has_survey || survey->omits_others;
    if (!from->has_survey)
        return;
    worker->receives = survey->receives;
    worker->unreceived = survey->unreceived;
    worker->operations = report_allocate(from->all, survey->count, sizeof *worker->operations);
    for (size_t i = 0; i < survey->count; i++) {
        const ferrule_board_operation_t *listed = &survey->operations[i];
        if (listed->kind >= FERRULE_BOARD_KINDS)
            continue;
        worker->operations[worker->operation_count++] = (report_operation){
            .kind = listed->kind,
            .age = age_or(from, listed->since, 0),
            .has_tag = listed->has_tag != 0,
            .tag = listed->tag,
            .mask = listed->mask,
            .length = listed->length,
            .peer = listed->peer < from->board.peer_count ? from->peers[listed->peer] : NULL,
        };
    }
}

static report_worker *add_worker(reading *from, uint32_t pid)
{
    const ferrule_board_t *board = &from->board;
    report *all = from->all;
    struct utsname system;
    uname(&system);
    double age = age_or(from, board->created_at, 0);
    report_worker *worker = report_add_worker(all);
    *worker = (report_worker){
        .id = board->id,
        .host = FIELD_TEXT(all, system.nodename),
        .program = FIELD_TEXT(all, board->program),
        .client = FIELD_TEXT(all, board->client),
        .name = FIELD_TEXT(all, board->name),
        .boot = procfs_boot(all),
        .pid = pid,
        .rank = board->rank < 0 ? -1 : board->rank,
        .size = board->size <= 0 ? -1 : board->size,
        .job_name = FIELD_TEXT(all, board->job),
        .tag_sender_mask = board->tag_sender_mask,
        .closed = board->closed != 0,
        .exposes_memory = board->exposes_memory != 0,
        .read_at = (double)from->date.tv_sec + (double)from->date.tv_nsec / 1e9,
        .age = age,
        .away_age = age_or(from, board->progress_at, age),
        .asleep_age = age_of(from, board->asleep_at),
        .busy_age = age_of(from, board->busy_at),
        .napped_age = age_of(from, board->napped_at),
    };
    memcpy(worker->forgotten, board->forgotten, sizeof worker->forgotten);
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS; i++)
        worker->forgotten_faults[i] =
            (report_faults){board->forgotten_resumes[i], board->forgotten_errors[i]};
    read_peers(from, worker);
    read_survey(from, worker);
    return worker;
}

uint32_t boards_writer(int fd)
{
    ferrule_board_t board;
    bool is_ours = copy_head(fd, &board) && board.magic == FERRULE_BOARD_MAGIC &&
                   board.version == FERRULE_BOARD_VERSION;
    return is_ours ? board.pid : 0;
}

report_worker *boards_read(report *all, int fd, uint32_t pid)
{
    /* The clock is read first, so that a reader which is held up makes nothing seem older. */
    reading from = {.all = all, .fd = fd, .now = procfs_clock(pid)};
    clock_gettime(CLOCK_REALTIME, &from.date);
    if (!copy(fd, &from.board, offsetof(ferrule_board_t, id), 0) || !from.board.magic)
        return NULL; /* the worker is being created */

    const char *fault;
    if (from.board.magic != FERRULE_BOARD_MAGIC)
        fault = "is damaged";
    else if (from.board.version != FERRULE_BOARD_VERSION)
        fault = "is from another release of Ferrule: use that release's command";
    else
        fault = copy_board(&from);
    if (fault)
        report_add_note(all, report_format(all, "The board of process %u %s.", pid, fault));
    report_worker *worker = fault ? NULL : add_worker(&from, pid);
    free(from.records);
    free(from.peers);
    return worker;
}
