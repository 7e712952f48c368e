#include "perf/check/job.h"

#include "perf/fail.h"
#include "perf/meter.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONGEST_RELAY = 4096,
    /* Each message between the parents starts with a length, or with this before an outcome. */
    OUTCOME_FOLLOWS = LONGEST_RELAY + 1,
    /* A process that is stuck in a driver cannot be killed, and is left behind after this long. */
    REAP_MS = 2000,
    /* How much longer than the job's limit the other end may take to report. */
    GRACE_SECONDS = 5,
};

static uint64_t now_ms(void)
{
    return perf_now() / 1000000;
}

static int ms_until(uint64_t deadline)
{
    uint64_t now = now_ms();
    return deadline > now ? (int)(deadline - now) : 0;
}

/* The child */

static _Noreturn void do_jobs(int orders, int control)
{
    for (check_job job; recv(orders, &job, sizeof job, MSG_WAITALL) == sizeof job;) {
        check_findings findings = {0};
        job.run(&job, control, &findings);
        fflush(stdout);
        send(orders, &findings, sizeof findings, MSG_NOSIGNAL);
    }
    _exit(EXIT_SUCCESS);
}

static void start_child(check_end *end)
{
    int orders[2], control[2], output[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, output) != 0)
        perf_fail("cannot create a socket: %s", strerror(errno));
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, the child's status would be lost */
    end->child = fork();
    if (end->child < 0)
        perf_fail("cannot start a process: %s", strerror(errno));

    int side = end->child == 0;
    close(orders[!side]);
    close(control[!side]);
    close(output[!side]);
    end->orders = orders[side];
    end->control = control[side];
    end->output = output[side];
    if (end->child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(end->peer);
        dup2(end->output, STDOUT_FILENO);
        dup2(end->output, STDERR_FILENO);
        do_jobs(end->orders, end->control);
    }
}

/* Returns the child's status. A child that was already ending keeps its own. */
static int end_child(check_end *end)
{
    int status = SIGKILL;
    kill(end->child, SIGKILL);
    for (uint64_t deadline = now_ms() + REAP_MS;
         waitpid(end->child, &status, WNOHANG) == 0 && ms_until(deadline) > 0;)
        poll(NULL, 0, 1);
    close(end->orders);
    close(end->control);
    close(end->output);
    end->child = 0;
    return status;
}

void check_dismiss(check_end *end)
{
    if (end->child)
        end_child(end);
}

/* The other end. Its loss is a result to be reported, so control.h's way of failing will not do. */

static void tell_peer(check_end *end, uint32_t head, const void *data, size_t size)
{
    struct iovec parts[] = {{&head, sizeof head}, {(void *)data, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (!end->lost && sendmsg(end->peer, &message, MSG_NOSIGNAL) != (ssize_t)(sizeof head + size))
        end->lost = true;
}

static bool hear_peer(check_end *end, void *data, size_t size, uint64_t deadline)
{
    struct pollfd peer = {.fd = end->peer, .events = POLLIN};
    for (size_t done = 0; done < size && !end->lost;) {
        bool ready = poll(&peer, 1, ms_until(deadline)) > 0;
        ssize_t count = ready ? recv(end->peer, (char *)data + done, size - done, 0) : 0;
        end->lost = count <= 0;
        done += (size_t)count;
    }
    return !end->lost;
}

static void terminate_strings(check_outcome *outcome)
{
    check_findings *findings = &outcome->findings;
    outcome->output[sizeof outcome->output - 1] = '\0';
    findings->result[sizeof findings->result - 1] = '\0';
    for (unsigned part = 0; part < CHECK_PARTS; part++)
        findings->obstacles[part][sizeof *findings->obstacles - 1] = '\0';
}

/* Takes one message. Returns true if it was the outcome of the other end's job. */
static bool take_from_peer(check_end *end, uint64_t deadline)
{
    uint32_t head;
    char data[LONGEST_RELAY];
    if (!hear_peer(end, &head, sizeof head, deadline))
        return false;
    if (head == OUTCOME_FOLLOWS) {
        check_outcome *theirs = &end->outcomes[!end->index];
        bool whole = hear_peer(end, theirs, sizeof *theirs, deadline);
        terminate_strings(theirs);
        return whole;
    }
    if (head > LONGEST_RELAY)
        end->lost = true;
    else if (hear_peer(end, data, head, deadline) && end->child)
        send(end->control, data, head, MSG_NOSIGNAL | MSG_DONTWAIT);
    return false;
}

/* One job */

/* Each takes one piece of what the child has written, and returns false if there was none. */
static bool relay_control(check_end *end)
{
    char data[LONGEST_RELAY];
    ssize_t count = recv(end->control, data, sizeof data, MSG_DONTWAIT);
    if (count > 0)
        tell_peer(end, (uint32_t)count, data, (size_t)count);
    return count > 0;
}

static bool collect_output(check_end *end)
{
    check_outcome *own = &end->outcomes[end->index];
    char data[LONGEST_RELAY];
    ssize_t count = recv(end->output, data, sizeof data, MSG_DONTWAIT);
    if (count <= 0)
        return false;
    size_t kept = strlen(own->output), room = sizeof own->output - 1 - (size_t)count;
    if (kept > room) {
        memmove(own->output, own->output + kept - room, room);
        kept = room;
    }
    memcpy(own->output + kept, data, (size_t)count);
    own->output[kept + (size_t)count] = '\0';
    return true;
}

/* The child has either answered or ended. */
static void take_answer(check_end *end)
{
    check_outcome *own = &end->outcomes[end->index];
    while (relay_control(end) || collect_output(end))
        continue;
    if (recv(end->orders, &own->findings, sizeof own->findings, 0) == sizeof own->findings) {
        own->ending = CHECK_PASSED;
        return;
    }
    int status = end_child(end);
    own->ending = WIFSIGNALED(status) ? CHECK_BROKEN : CHECK_FAILED;
    if (WIFSIGNALED(status))
        snprintf(own->findings.result, sizeof own->findings.result, "ended by signal %d (%s)",
                 WTERMSIG(status), strsignal(WTERMSIG(status)));
}

/* Watches this end's job until it is over. Returns whether the other end's outcome has come. */
static bool watch(check_end *end, const check_job *job, uint64_t deadline)
{
    check_outcome *own = &end->outcomes[end->index], *theirs = &end->outcomes[!end->index];
    bool heard = false;
    own->ending = CHECK_ABANDONED;
    while (!end->lost && (!heard || theirs->ending == CHECK_PASSED || job->independent)) {
        /* What follows the other end's outcome belongs to its next job. */
        struct pollfd watched[] = {{end->orders, POLLIN, 0},
                                   {end->control, POLLIN, 0},
                                   {end->output, POLLIN, 0},
                                   {heard ? -1 : end->peer, POLLIN, 0}};
        poll(watched, sizeof watched / sizeof *watched, ms_until(deadline));
        if (watched[0].revents) {
            take_answer(end);
            break;
        }
        relay_control(end);
        collect_output(end);
        if (ms_until(deadline) == 0) {
            own->ending = CHECK_BROKEN;
            snprintf(own->findings.result, sizeof own->findings.result, "not finished after %u s",
                     (unsigned)job->seconds);
            break;
        }
        if (watched[3].revents)
            heard = take_from_peer(end, deadline + GRACE_SECONDS * 1000);
    }
    return heard;
}

bool check_run(check_end *end, const check_job *job)
{
    check_outcome *own = &end->outcomes[end->index], *theirs = &end->outcomes[!end->index];
    memset(end->outcomes, 0, sizeof end->outcomes);
    if (!end->child)
        start_child(end);
    send(end->orders, job, sizeof *job, MSG_NOSIGNAL);

    uint64_t deadline = now_ms() + job->seconds * 1000;
    bool heard = watch(end, job, deadline);
    tell_peer(end, OUTCOME_FOLLOWS, own, sizeof *own);
    while (!heard && !end->lost)
        heard = take_from_peer(end, deadline + GRACE_SECONDS * 1000);
    if (!heard)
        *theirs = (check_outcome){.ending = CHECK_BROKEN,
                                  .findings.result = "has gone away, or has stopped answering"};

    bool passed = own->ending == CHECK_PASSED && theirs->ending == CHECK_PASSED;
    if (job->independent ? own->ending != CHECK_PASSED : !passed)
        check_dismiss(end);
    return passed;
}
