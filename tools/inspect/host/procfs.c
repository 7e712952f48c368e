#include "procfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NANOSECONDS UINT64_C(1000000000)

/* Reads the start of a file as a string, which is empty if that fails. */
static bool read_start(int folder, const char *path, char *text, size_t size)
{
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return length > 0;
}

int procfs_open(uint32_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void take_status_line(procfs_status *status, char *line)
{
    char *value = strchr(line, '\t');
    if (!value)
        return;
    uint32_t last_number = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    *value++ = '\0';
    if (strcmp(line, "Name:") == 0)
        snprintf(status->name, sizeof status->name, "%.*s", (int)strcspn(value, "\n"), value);
    else if (strcmp(line, "State:") == 0)
        status->state = *value;
    else if (strcmp(line, "Tgid:") == 0)
        status->pid = status->inner_pid = last_number;
    else if (strcmp(line, "NStgid:") == 0)
        status->inner_pid = last_number;
    else if (strcmp(line, "PPid:") == 0)
        status->parent = last_number;
    else if (strcmp(line, "Threads:") == 0)
        status->threads = last_number;
}

bool procfs_read_status(int folder, procfs_status *status)
{
    *status = (procfs_status){0};
    int fd = openat(folder, "status", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    FILE *file = fdopen(fd, "r");
    if (!file) {
        close(fd);
        return false;
    }
    char *line = NULL;
    size_t capacity = 0;
    while (!status->threads && getline(&line, &capacity, file) > 0)
        take_status_line(status, line);
    free(line);
    fclose(file);
    return status->pid != 0;
}

bool procfs_status_of(uint32_t pid, procfs_status *status)
{
    int folder = procfs_open(pid);
    if (folder < 0)
        return false;
    bool found = procfs_read_status(folder, status);
    close(folder);
    return found;
}

/* `entry` starts its line in the list of groups, and `mount` is where that kind of group is. */
static bool group_says(const char *groups, const char *entry, const char *mount, const char *file,
                       const char *word)
{
    const char *group = strstr(groups, entry);
    if (!group)
        return false;
    group += strlen(entry);
    char path[PATH_MAX], text[64];
    snprintf(path, sizeof path, "%s%.*s/%s", mount, (int)strcspn(group, "\n"), group, file);

    /* A group outside the reader's cgroup namespace has a path that leads out of the mount. */
    return !strstr(path, "/../") && read_start(AT_FDCWD, path, text, sizeof text) &&
           strstr(text, word);
}

/* This is how containers are paused. Such a process merely seems to sleep. */
static bool is_frozen(int folder)
{
    char groups[4096] = "\n";
    read_start(folder, "cgroup", groups + 1, sizeof groups - 1);
    return group_says(groups, "\n0::", "/sys/fs/cgroup", "cgroup.events", "frozen 1") ||
           group_says(groups, ":freezer:", "/sys/fs/cgroup/freezer", "freezer.state", "FROZEN");
}

process_state procfs_state(int folder, const procfs_status *status)
{
    switch (status->state) {
    case 'R':
        return PROCESS_RUNNING;
    case 'T':
    case 't':
        return PROCESS_STOPPED;
    case 'Z':
    case 'X':
        return PROCESS_EXITED;
    default:
        return is_frozen(folder) ? PROCESS_STOPPED : PROCESS_SLEEPING;
    }
}

/* A negative offset wraps around, and so does the sum that it goes into. */
static bool read_clock_offset(const char *path, uint64_t *offset)
{
    static const char clock[] = "monotonic";
    char text[128], *rest;
    if (!read_start(AT_FDCWD, path, text, sizeof text) || strncmp(text, clock, strlen(clock)) != 0)
        return false;
    *offset = (uint64_t)strtoll(text + strlen(clock), &rest, 10) * NANOSECONDS;
    *offset += strtoull(rest, NULL, 10);
    return true;
}

/* A time namespace shifts the clock. A process that has gone is taken to have shared ours. */
uint64_t procfs_clock(uint32_t pid)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%u/timens_offsets", pid);
    uint64_t ours, theirs, shift = 0;
    if (read_clock_offset(path, &theirs) && read_clock_offset("/proc/self/timens_offsets", &ours))
        shift = theirs - ours;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS + (uint64_t)now.tv_nsec + shift;
}

const char *procfs_boot(report *all)
{
    char text[64];
    read_start(AT_FDCWD, "/proc/sys/kernel/random/boot_id", text, sizeof text);
    return report_text(all, text, strcspn(text, "\n"));
}
