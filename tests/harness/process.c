/* What a role can do to its own process and to the others'. */
#include "internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

pid_t pid_of(int rank)
{
    while (trails[rank].pid == 0)
        rest(false);
    return trails[rank].pid;
}

void leave(role *me)
{
    trails[me->rank].departed = true;
    _exit(EXIT_SUCCESS);
}

void kill_role(int rank)
{
    trails[rank].departed = true;
    check(kill(pid_of(rank), SIGKILL) == 0);
}

void await_exit(int rank)
{
    while (kill(pid_of(rank), 0) == 0)
        usleep(200);
}

bool can_copy_from(int rank)
{
    /* Roles are forks of one runner, so this has the same address in them all. */
    static char original;
    char copy;
    struct iovec local = {&copy, 1}, remote = {&original, 1};
    return process_vm_readv(pid_of(rank), &local, 1, &remote, 1, 0) == 1;
}

void skip_test(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    if (trails)
        trails[0].skipped = true;
    _exit(EXIT_SKIPPED);
}

bool expects_resumes;

static void remove_resumes(char *text)
{
    for (char *end; (end = strchr(text, '\n'));) {
        size_t length = (size_t)(end - text);
        if (memmem(text, length, "] Ferrule ", strlen("] Ferrule ")) &&
            memmem(text, length, "resumed", strlen("resumed"))) {
            memmove(text, end + 1, strlen(end + 1) + 1);
            trails[0].resumes++;
        } else {
            text = end + 1;
        }
    }
}

char *read_output(int file)
{
    struct stat status;
    check(fstat(file, &status) == 0);
    char *text = calloc(1, (size_t)status.st_size + 1);
    check(text && pread(file, text, (size_t)status.st_size, 0) == status.st_size);
    if (expects_resumes)
        remove_resumes(text);
    return text;
}

const char *take_output(void)
{
    fflush(stdout);
    char *output = read_output(STDERR_FILENO);
    char *text = memcpy(scratch(strlen(output) + 1), output, strlen(output));
    free(output);
    check(ftruncate(STDERR_FILENO, 0) == 0);
    return text;
}
