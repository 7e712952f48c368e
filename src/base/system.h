/* What the engine asks of the operating system, apart from moving data. */
#ifndef FR_BASE_SYSTEM_H
#define FR_BASE_SYSTEM_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <ucs/type/status.h>
#include <unistd.h>

/* An unpredictable number, never zero. */
uint64_t fr_random(void);

/* Equal in processes that share a kernel and a network namespace; zero if /proc will not say. */
uint64_t fr_network_identity(void);

/* Zero if /proc will not say. The folder has a link for each thread, and two more. */
static inline unsigned fr_count_threads(void)
{
    struct stat tasks;
    return stat("/proc/self/task", &tasks) == 0 ? (unsigned)tasks.st_nlink - 2 : 0;
}

/* Reads the start of a small file as a string. */
static inline bool fr_read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Whether the processor could read the byte at an address. It takes a system call. */
bool fr_is_readable(const void *address);

/* Whether an errno says that descriptors or memory ran out, so that a later try may succeed. */
bool fr_errno_is_shortage(int error);

/* Whether a failed read or write of a socket is simply to be tried again. */
bool fr_errno_is_transient(int error);

ucs_status_t fr_errno_status(int error);

/* strerror, with advice where there is some. */
const char *fr_errno_text(int error);

/* Logs "cannot <action>" with the cause that errno gives, and returns the matching status. */
ucs_status_t fr_system_failure(const char *action);

#endif
