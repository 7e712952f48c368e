#include "processes.h"
#include "boards.h"
#include "procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    BOARD_LIMIT = 4096, /* for one process */
    ANCESTOR_LIMIT = 256,
};

static const char board_link[] = "/memfd:" FERRULE_BOARD_NAME " (deleted)";

/* What became of looking at a process. */
typedef enum {
    LOOK_NOTHING,
    LOOK_FORBIDDEN,
    LOOK_OTHER_USER,
    LOOK_GONE,
    LOOK_UNUSABLE, /* it has a board, and a note says what is wrong */
    LOOK_FOUND,
} outcome;

typedef struct {
    uint32_t pid, parent;
    bool seen;
    outcome result;
} process;

typedef struct {
    report *all;
    dev_t memfd_device;
    process *processes; /* by id */
    size_t count;
} scan;

/* One process, while its descriptors are gone through. */
typedef struct {
    int folder;
    procfs_status status;
    uint64_t boards[BOARD_LIMIT]; /* the inode behind each descriptor */
    size_t board_count;
} visit;

bool processes_parse(const char *word, uint32_t *pid)
{
    if (!*word || word[strspn(word, "0123456789")])
        return false;
    unsigned long long number = strtoull(word, NULL, 10);
    *pid = number > UINT32_MAX ? UINT32_MAX : (uint32_t)number;
    return true;
}

/* Boards */

/* If false, errno is zero unless the link cannot be read. */
static bool is_board_link(int folder, const char *name)
{
    char link[sizeof board_link + 1] = "";
    errno = 0;
    return readlinkat(folder, name, link, sizeof link - 1) > 0 && strcmp(link, board_link) == 0;
}

/*
 * The process may have put anything behind this number by now, and opening a device or a FIFO has
 * effects. O_PATH holds the file without opening it, and AT_STATX_DONT_SYNC asks no file server.
 * O_NONBLOCK keeps a lease from holding the reader up.
 */
static int open_board(const scan *host, int descriptors, const char *name, uint64_t *inode)
{
    int handle = openat(descriptors, name, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    struct statx file;
    if (statx(handle, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &file) == 0 &&
        S_ISREG(file.stx_mode) &&
        makedev(file.stx_dev_major, file.stx_dev_minor) == host->memfd_device &&
        is_board_link(AT_FDCWD, path)) {
        *inode = file.stx_ino;
        fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
    close(handle);
    return fd;
}

static bool is_new_board(visit *current, uint64_t inode)
{
    bool is_new = true;
    for (size_t i = 0; i < current->board_count; i++)
        is_new &= current->boards[i] != inode;
    current->boards[current->board_count++] = inode;
    return is_new;
}

static outcome read_board(const scan *host, visit *current, int descriptors, const char *name)
{
    uint64_t inode;
    int fd = open_board(host, descriptors, name, &inode);
    if (fd < 0)
        return LOOK_NOTHING;
    outcome result = LOOK_NOTHING;
    uint32_t writer = boards_writer(fd);
    if ((!writer || writer == current->status.inner_pid) && is_new_board(current, inode)) {
        size_t notes = host->all->note_count;
        if (boards_read(host->all, fd, current->status.pid))
            result = LOOK_FOUND;
        else if (host->all->note_count > notes)
            result = LOOK_UNUSABLE;
    }
    close(fd);
    return result;
}

static DIR *open_listing(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !listing)
        close(fd);
    return listing;
}

static outcome read_descriptors(const scan *host, visit *current)
{
    DIR *listing = open_listing(current->folder, "fd");
    if (!listing)
        return errno == EACCES ? LOOK_FORBIDDEN : LOOK_GONE;
    outcome best = LOOK_NOTHING;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (!is_board_link(dirfd(listing), entry->d_name)) {
            if (errno != EACCES || current->board_count)
                continue;
            best = LOOK_FORBIDDEN;
            break;
        }
        if (current->board_count == BOARD_LIMIT) {
            report_add_note(host->all,
                            report_format(host->all, "Only %d boards of process %u were read.",
                                          BOARD_LIMIT, current->status.pid));
            break;
        }
        outcome result = read_board(host, current, dirfd(listing), entry->d_name);
        best = result > best ? result : best;
    }
    closedir(listing);
    return best;
}

/* One process */

/* A main thread that has exited shows no descriptors, so another must speak for the process. */
static bool move_to_live_thread(visit *current)
{
    DIR *listing = open_listing(current->folder, "task");
    bool found = false;
    for (struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        int folder = openat(dirfd(listing), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder < 0)
            continue;
        found = procfs_read_status(folder, &current->status) && current->status.state != 'Z';
        close(found ? current->folder : folder);
        if (found)
            current->folder = folder;
    }
    if (listing)
        closedir(listing);
    return found;
}

/* MPICH's launcher names no job, and its ranks may each be behind a script of their own. */
static uint32_t find_launcher(uint32_t parent)
{
    procfs_status ancestor = {.parent = parent};
    for (int i = 0; i < ANCESTOR_LIMIT && procfs_status_of(ancestor.parent, &ancestor); i++) {
        if (strcmp(ancestor.name, "hydra_pmi_proxy") == 0)
            return ancestor.pid;
    }
    return parent;
}

static void describe_workers(report *all, size_t first, const visit *current)
{
    process_state state = procfs_state(current->folder, &current->status);
    uint32_t launcher = 0;
    for (size_t i = first; i < all->worker_count; i++) {
        report_worker *worker = all->workers[i];
        worker->state = state;
        if (worker->rank >= 0 && !launcher)
            launcher = find_launcher(current->status.parent);
        worker->launcher_pid = worker->rank >= 0 ? launcher : 0;
    }
}

static outcome visit_process(const scan *host, visit *current)
{
    struct stat folder;
    if (fstat(current->folder, &folder) != 0)
        return LOOK_GONE;
    if (geteuid() != 0 && folder.st_uid != geteuid())
        return LOOK_OTHER_USER;
    if (!procfs_read_status(current->folder, &current->status) ||
        (current->status.state == 'Z' && !move_to_live_thread(current)))
        return LOOK_GONE;

    size_t first = host->all->worker_count;
    outcome result = read_descriptors(host, current);
    if (result == LOOK_FOUND)
        describe_workers(host->all, first, current);
    return result;
}

static outcome look_at(const scan *host, process *target)
{
    if (target->seen)
        return target->result;
    visit current = {.folder = procfs_open(target->pid)};
    target->seen = true;
    if (current.folder < 0)
        return target->result = errno == ENOENT || errno == ESRCH ? LOOK_GONE : LOOK_OTHER_USER;
    target->result = visit_process(host, &current);
    close(current.folder);
    return target->result;
}

/* The host */

static int compare_ids(const void *left, const void *right)
{
    return ORDER(((const process *)left)->pid, ((const process *)right)->pid);
}

static process *find_process(const scan *host, uint32_t pid)
{
    return bsearch(&(process){.pid = pid}, host->processes, host->count, sizeof(process),
                   compare_ids);
}

static bool list_processes(scan *host, bool with_parents)
{
    DIR *listing = opendir("/proc");
    if (!listing)
        return false;
    for (struct dirent *entry; (entry = readdir(listing));) {
        procfs_status status = {0};
        if (!processes_parse(entry->d_name, &status.pid))
            continue;
        process found = {.pid = status.pid};
        if (with_parents && procfs_status_of(found.pid, &status))
            found.parent = status.parent;
        host->processes = report_grow(host->all, host->processes, host->count, sizeof found);
        host->processes[host->count++] = found;
    }
    closedir(listing);
    if (!host->count) {
        errno = ENOENT;
        return false;
    }
    qsort(host->processes, host->count, sizeof(process), compare_ids);
    return true;
}

static bool descends_from(const scan *host, const process *child, uint32_t ancestor)
{
    for (int i = 0; child && i < ANCESTOR_LIMIT; i++) {
        if (child->parent == ancestor)
            return true;
        child = find_process(host, child->parent);
    }
    return false;
}

static void explain(report *all, uint32_t pid, outcome result)
{
    static const char *const reasons[] = {
        [LOOK_NOTHING] = "has no Ferrule worker, nor has any of its descendants. It may be on UCX, "
                         "or on a Ferrule that is older than this command",
        [LOOK_FORBIDDEN] = "cannot be inspected: it is not dumpable, or has privileges that this "
                           "command lacks",
        [LOOK_OTHER_USER] = "belongs to another user: only that user and root may inspect it",
        [LOOK_GONE] = "does not exist, or has exited",
    };
    if (result < LOOK_UNUSABLE)
        report_add_note(all, report_format(all, "Process %u %s.", pid, reasons[result]));
}

static bool read_family(const scan *host, uint32_t pid)
{
    procfs_status status;
    process *head = find_process(host, procfs_status_of(pid, &status) ? status.pid : pid);
    outcome result = head ? look_at(host, head) : LOOK_GONE;
    if (result == LOOK_GONE || result == LOOK_OTHER_USER) {
        explain(host->all, pid, result);
        return false;
    }
    for (process *each = host->processes; each < host->processes + host->count; each++) {
        if (!descends_from(host, each, head->pid))
            continue;
        outcome other = look_at(host, each);
        if (other > result && other != LOOK_GONE) {
            result = other;
            pid = each->pid;
        }
    }
    explain(host->all, pid, result);
    return result == LOOK_FOUND;
}

/* Every memfd is on one hidden file system, which nothing else can imitate. */
static bool find_memfd_device(dev_t *device)
{
    struct stat file;
    int fd = memfd_create("sample", MFD_CLOEXEC);
    if (fd < 0)
        return false;
    bool found = fstat(fd, &file) == 0;
    *device = found ? file.st_dev : 0;
    close(fd);
    return found;
}

bool processes_read(report *all, const uint32_t *pids, size_t count)
{
    scan host = {.all = all};
    if (!find_memfd_device(&host.memfd_device) || !list_processes(&host, count > 0)) {
        report_add_note(all, report_format(all, "Cannot look through /proc: %s.", strerror(errno)));
        return false;
    }
    bool complete = true;
    for (size_t i = 0; i < count; i++)
        complete &= read_family(&host, pids[i]);
    for (size_t i = 0; !count && i < host.count; i++)
        look_at(&host, &host.processes[i]);
    return complete;
}
