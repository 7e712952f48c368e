/*
 * `ferrule run --report` stays as the command's parent, so that the summary precedes the shell's
 * prompt, and tries to be otherwise unseen. It has two more children:
 *
 * - The collector is in a session of its own, so that it outlives a SIGKILL for the whole group.
 * - The witness stays in the group, as the command does. Nothing in a signal says whether it was
 *   sent to one process or to a group; but if the witness has it too, then so has the command, and
 *   it must not be passed on. Linux signals the newest member of a group first.
 */
#include "collector.h"
#include "run.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    pid_t pid;
    int socket;
} child;

typedef struct {
    child collector, job, witness;
    int stop_signal; /* one that has been received since the last SIGCONT, or zero */
    bool job_is_stopped;
} supervisor;

/* Returns in both processes, as fork() does, each with its end of a socket. */
static bool start_child(child *new)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0 || (new->pid = fork()) < 0)
        return false;
    new->socket = ends[new->pid == 0];
    close(ends[new->pid != 0]);
    return true;
}

/* No socket may pass for a standard stream that is closed. The command still finds it closed. */
static void plug_closed_streams(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

/* The other end of a pipe must notice when the command closes its own. Ours are close-on-exec. */
static void close_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char *end;
        int fd = (int)strtol(entry->d_name, &end, 10);
        if (!*end && fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
    closedir(folder);
}

static void tell_collector(const supervisor *self, job_event event)
{
    send(self->collector.socket, &event, sizeof event,
         event.kind == JOB_SIGNALLED ? MSG_DONTWAIT : 0);
}

/* Signals. All are blocked in these three processes. */

static sigset_t only(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static bool take_pending(int number)
{
    sigset_t set = only(number);
    return sigtimedwait(&set, NULL, &(struct timespec){0}) == number;
}

static void suffer(int number)
{
    sigset_t set = only(number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static void bear_witness(int socket)
{
    for (int number; read(socket, &number, sizeof number) == sizeof number;)
        send(socket, &(bool){take_pending(number)}, sizeof(bool), 0);
}

static bool ask_witness(const supervisor *self, int number)
{
    /* SIGSTOP may have come to the group, and SIGCONT to this process alone. */
    siginfo_t stop = {0};
    waitid(P_PID, (id_t)self->witness.pid, &stop, WSTOPPED | WNOHANG);
    if (stop.si_pid)
        kill(self->witness.pid, SIGCONT);

    bool had_it = false;
    send(self->witness.socket, &number, sizeof number, 0);
    return read(self->witness.socket, &had_it, sizeof had_it) > 0 && had_it && !stop.si_pid;
}

static bool went_to_group(const supervisor *self, int number)
{
    if (!ask_witness(self, number))
        return false;

    /* Two that came close together may have merged for the witness, and not for this process. */
    while (number < SIGRTMIN && take_pending(number))
        ask_witness(self, number);
    return true;
}

/* Whether the command has left the group that this process leads, for one of its own. */
static bool has_own_group(const supervisor *self)
{
    return getpgid(self->job.pid) == self->job.pid && getpgrp() == getpid();
}

static void pass_on(supervisor *self, int number)
{
    if (number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT)
        tell_collector(self, (job_event){JOB_SIGNALLED, 0});
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
        self->stop_signal = number;
    if (number == SIGCONT) {
        self->stop_signal = 0;
        self->job_is_stopped = false;
    }

    if (!went_to_group(self, number))
        kill(self->job.pid, number);
    else if (has_own_group(self))
        kill(-self->job.pid, number);
}

/*
 * The shell must see a stop that it would have seen without this process: that of a command which
 * suspends itself on the terminal, as a pager does, or of one such as timeout(1), which makes
 * itself the leader of a group. In this process's place, that one would have kept the terminal.
 */
static void follow_stop(supervisor *self, int stop_signal)
{
    if (stop_signal == SIGSTOP)
        return;
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    bool in_foreground = terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
    if (has_own_group(self) && in_foreground && stop_signal != SIGTSTP &&
        tcsetpgrp(terminal, self->job.pid) == 0)
        kill(-self->job.pid, SIGCONT);
    else if (has_own_group(self) || in_foreground)
        self->stop_signal = stop_signal;
    if (terminal >= 0)
        close(terminal);
}

/* Returns the job's status, as from wait(). */
static int attend(supervisor *self, const sigset_t *signals)
{
    for (;;) {
        int number = sigwaitinfo(signals, NULL), status;
        if (number > 0 && number != SIGCHLD)
            pass_on(self, number);
        while (waitpid(self->job.pid, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
            if (WIFEXITED(status) || WIFSIGNALED(status))
                return status;
            self->job_is_stopped = WIFSTOPPED(status);
            if (self->job_is_stopped)
                follow_stop(self, WSTOPSIG(status));
        }

        /* A container's first process inherits every orphan. */
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended == self->job.pid)
                return status;
            if (ended == self->witness.pid)
                self->witness.pid = 0;
        }

        /* Whoever else stops the command alone will continue it alone, so that is not shared. */
        if (self->job_is_stopped && self->stop_signal) {
            if (take_pending(SIGCONT))
                pass_on(self, SIGCONT);
            else
                suffer(self->stop_signal);
            self->stop_signal = 0;
        }
    }
}

static int end_like(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    prctl(PR_SET_DUMPABLE, 0); /* or this core would replace the command's */
    suffer(WTERMSIG(status));
    return 128 + WTERMSIG(status); /* a container's first process cannot signal itself */
}

/* Starting */

static bool start_collector(supervisor *self, const char *command)
{
    int listener = collector_listen();
    if (listener < 0 || !start_child(&self->collector))
        return false;
    if (self->collector.pid == 0) {
        setsid();
        close_inherited();
        collector_run(listener, self->collector.socket, command);
        _exit(EXIT_SUCCESS);
    }
    close(listener);
    return true;
}

static bool start_witness(supervisor *self)
{
    if (!start_child(&self->witness))
        return false;
    if (self->witness.pid == 0) {
        close(self->collector.socket);
        close(self->job.socket);
        close_inherited();
        bear_witness(self->witness.socket);
        _exit(EXIT_SUCCESS);
    }
    return true;
}

static int cannot_start(const supervisor *self)
{
    fprintf(stderr, "ferrule run: cannot prepare the report: %s\n", strerror(errno));
    if (self->collector.pid > 0)
        tell_collector(self, (job_event){JOB_NOT_STARTED, 0});
    return EXIT_CANNOT_PREPARE;
}

int supervise(char **command, bool ucp_only)
{
    supervisor self = {0};
    sigset_t signals, inherited_mask;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
    sighandler_t inherited_handler = signal(SIGCHLD, SIG_DFL);
    plug_closed_streams();

    if (!start_collector(&self, command[0]) || !start_child(&self.job))
        return cannot_start(&self);
    if (self.job.pid == 0) {
        /* The parent's answer shows that it lived to see the first call, and has a witness. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (write(self.job.socket, "", 1) != 1 || read(self.job.socket, &(char){0}, 1) != 1)
            _exit(EXIT_CANNOT_PREPARE);
        signal(SIGCHLD, inherited_handler);
        sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
        int status = run_execute(command, ucp_only);
        tell_collector(&self, (job_event){JOB_NOT_STARTED, 0});
        _exit(status);
    }
    if (!start_witness(&self))
        return cannot_start(&self);
    if (read(self.job.socket, &(char){0}, 1) == 1)
        send(self.job.socket, "", 1, 0);
    close_inherited();

    int status = attend(&self, &signals);
    tell_collector(&self, (job_event){JOB_ENDED, status});
    if (self.witness.pid && kill(self.witness.pid, SIGKILL) == 0)
        waitpid(self.witness.pid, NULL, 0);
    waitpid(self.collector.pid, NULL, 0);
    return end_like(status);
}
