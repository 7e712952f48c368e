#include "collector.h"
#include "commands.h"
#include "inspect/host/boards.h"
#include "inspect/host/procfs.h"
#include "inspect/jobs.h"
#include "inspect/verdict/verdict.h"
#include "summary.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    CALLER_LIMIT = 64, /* have connected and not yet sent; more wait in the listener's backlog */
    BOARD_LIMIT = 16384,
    SPARE_DESCRIPTORS = 64,
    SWEEP_STEP = 64,
    VERDICT_LIFE = 60, /* seconds; a job that goes on for longer has survived the signal */
};

typedef struct {
    int fd;
    pid_t pid;
    bool is_finished;
} source;

typedef struct {
    int listener;
    source callers[CALLER_LIMIT], boards[BOARD_LIMIT];
    size_t caller_count, board_count, board_limit;
    size_t sweep_at; /* the count of boards at which finished ones are next looked for */
    tally sums;
    report last_moments;
    double last_moments_at;
} collector;

int collector_listen(void)
{
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *name = address.sun_path + 1;
    int length = snprintf(name, sizeof address.sun_path - 1, "ferrule-report-%016" PRIx64, random);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, size) != 0 ||
                    listen(fd, SOMAXCONN) != 0 || setenv(FERRULE_BOARD_COLLECTOR, name, 1) != 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Taking boards */

/* Reading anything else, such as a file of a stalled server, could hang. */
static bool is_board(int fd)
{
    static const char expected[] = "/memfd:" FERRULE_BOARD_NAME " (deleted)";
    char path[32], name[sizeof expected + 1] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) && readlink(path, name, sizeof expected) > 0 &&
           strcmp(name, expected) == 0;
}

static bool read_head(int fd, void *into, size_t size, size_t offset)
{
    return pread(fd, into, size, (off_t)offset) == (ssize_t)size;
}

static void keep_board(collector *self, source board)
{
    uint64_t id;
    if (!is_board(board.fd) ||
        !read_head(board.fd, &id, sizeof id, offsetof(ferrule_board_t, id))) {
        close(board.fd);
    } else if (self->board_count < self->board_limit && tally_expect(&self->sums, id)) {
        self->boards[self->board_count++] = board;
    } else {
        self->sums.missed++;
        close(board.fd);
    }
}

/* Returns false if the caller has yet to send. The kernel closes descriptors after the first. */
static bool hear(collector *self, source caller)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size = recvmsg(caller.fd, &message, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return false;
    close(caller.fd);
    struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int))) {
        memcpy(&caller.fd, CMSG_DATA(header), sizeof caller.fd);
        keep_board(self, caller);
    }
    return true;
}

/* Counting them */

static bool is_finished(source board)
{
    uint32_t closed;
    return !read_head(board.fd, &closed, sizeof closed, offsetof(ferrule_board_t, closed)) ||
           closed || (kill(board.pid, 0) != 0 && errno == ESRCH);
}

static void count_board(collector *self, source board)
{
    report one = {0};
    const report_worker *worker = boards_read(&one, board.fd, (uint32_t)board.pid);
    if (worker)
        tally_add(&self->sums, worker);
    else
        self->sums.missed++;
    report_free(&one);
    close(board.fd);
}

static void mark_finished(collector *self)
{
    for (size_t i = 0; i < self->board_count; i++)
        self->boards[i].is_finished = is_finished(self->boards[i]);
}

/* A board that is kept holds a descriptor and the job's memory, so a finished one is let go. */
static void sweep(collector *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->board_count; i++) {
        if (self->boards[i].is_finished)
            count_board(self, self->boards[i]);
        else
            self->boards[kept++] = self->boards[i];
    }
    self->board_count = kept;
    self->sweep_at = kept + SWEEP_STEP;
}

/* Returns whether more may be waiting. */
static bool take_boards(collector *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->caller_count; i++) {
        if (!hear(self, self->callers[i]))
            self->callers[kept++] = self->callers[i];
    }
    self->caller_count = kept;
    if (self->board_count == self->board_limit) {
        mark_finished(self);
        sweep(self);
    }

    int fd = kept < CALLER_LIMIT ? accept(self->listener, NULL, NULL) : -1;
    if (fd < 0)
        return false;
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid())
        self->callers[self->caller_count++] = (source){fd, peer.pid, false};
    else
        close(fd);
    return true;
}

/* The limit keeps a program that makes workers without end from holding up the summary. */
static void take_waiting_boards(collector *self)
{
    for (int i = 0; i < 2 * SOMAXCONN && take_boards(self); i++)
        continue;
}

/* A worker's peers all called before it finished. Those not yet taken would seem to be outside. */
static void let_finished_go(collector *self)
{
    mark_finished(self);
    take_waiting_boards(self);
    sweep(self);
}

static process_state state_of(uint32_t pid)
{
    procfs_status status;
    int folder = procfs_open(pid);
    if (folder < 0)
        return PROCESS_EXITED;
    process_state state =
        procfs_read_status(folder, &status) ? procfs_state(folder, &status) : PROCESS_EXITED;
    close(folder);
    return state;
}

/* Those that a signal kills first are no cause of the others' waits, so a job ends as a whole. */
static void end_together(const report_job *job)
{
    bool is_ending = false;
    for (size_t i = 0; i < job->worker_count; i++)
        is_ending |= job->workers[i]->state == PROCESS_EXITED;
    for (size_t i = 0; is_ending && i < job->worker_count; i++)
        job->workers[i]->state = PROCESS_EXITED;
}

static void see_last_moments(collector *self)
{
    report *all = &self->last_moments;
    report_free(all);
    for (size_t i = 0; i < self->board_count; i++) {
        uint32_t pid = (uint32_t)self->boards[i].pid;
        report_worker *worker = boards_read(all, self->boards[i].fd, pid);
        if (worker)
            worker->state = state_of(pid);
    }
    jobs_connect(all);
    for (size_t i = 0; i < all->job_count; i++)
        end_together(&all->jobs[i]);
    verdict_reach(all, VERDICT_PATIENCE);
    self->last_moments_at = monotonic_seconds();
}

static bool has_last_moments(const collector *self)
{
    return self->last_moments_at > 0 && monotonic_seconds() - self->last_moments_at < VERDICT_LIFE;
}

/* The course of the job */

static job_event next_event(collector *self, int events)
{
    for (;;) {
        struct pollfd watched[CALLER_LIMIT + 2] = {
            {.fd = events, .events = POLLIN},
            {.fd = self->caller_count < CALLER_LIMIT ? self->listener : -1, .events = POLLIN},
        };
        for (size_t i = 0; i < self->caller_count; i++)
            watched[i + 2] = (struct pollfd){.fd = self->callers[i].fd, .events = POLLIN};
        poll(watched, self->caller_count + 2, -1);
        take_waiting_boards(self);
        if (self->board_count >= self->sweep_at)
            let_finished_go(self);
        if (watched[0].revents) {
            job_event event;
            bool is_told = read(events, &event, sizeof event) == sizeof event;
            return is_told ? event : (job_event){JOB_ENDED, SIGKILL};
        }
    }
}

static size_t room_for_boards(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    rlim_t others = CALLER_LIMIT + SPARE_DESCRIPTORS;
    rlim_t room = files.rlim_max > 2 * others ? files.rlim_max - others : files.rlim_max / 2;
    return room < BOARD_LIMIT ? room : BOARD_LIMIT;
}

void collector_run(int listener, int events, const char *command)
{
    static collector self;
    self.listener = listener;
    self.board_limit = room_for_boards();
    double started_at = monotonic_seconds();

    /* A second signal soon after the first finds a job that is already breaking up. */
    job_event event;
    while ((event = next_event(&self, events)).kind == JOB_SIGNALLED) {
        if (!has_last_moments(&self))
            see_last_moments(&self);
    }
    if (event.kind == JOB_NOT_STARTED)
        return;

    job_ending ending = {command, event.status, monotonic_seconds() - started_at, NULL};
    if (event.status && !has_last_moments(&self))
        see_last_moments(&self);
    if (has_last_moments(&self))
        ending.last_moments = &self.last_moments;
    for (size_t i = 0; i < self.board_count; i++)
        count_board(&self, self.boards[i]);

    /* Under a launcher each rank may have a summary, and one write keeps each in one piece. */
    static char buffer[BUFSIZ];
    setvbuf(stderr, buffer, _IOFBF, sizeof buffer);
    summary_print(&self.sums, &ending, stderr);
    fflush(stderr);
}
