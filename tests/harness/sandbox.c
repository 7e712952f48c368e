#include "sandbox.h"

#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void require(bool granted, const char *what)
{
    if (granted)
        return;
    char reason[160];
    snprintf(reason, sizeof reason, "%s is not permitted here: %s", what, strerror(errno));
    skip_test(reason);
}

void require_private_network(void)
{
    if (!network_is_private)
        skip_test("a network namespace is not permitted here");
}

void enter_network_namespace(void)
{
    require(unshare(CLONE_NEWNET) == 0, "a network namespace");
    raise_loopback();
}

void join_network_of(int rank)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/ns/net", pid_of(rank));
    int namespace = open(path, O_RDONLY | O_CLOEXEC);
    require(namespace >= 0 && setns(namespace, CLONE_NEWNET) == 0, "joining a network namespace");
    close(namespace);
}

void enter_user_namespace(void)
{
    require(become_root_in(CLONE_NEWUSER), "a user namespace");
}

void enter_pid_namespace(void)
{
    require(unshare(CLONE_NEWPID) == 0, "a pid namespace");
    pid_t child = fork_child();
    if (child == 0)
        return;
    await_success(child);
    _exit(EXIT_SUCCESS);
}

void become_nobody(void)
{
    require(setgroups(0, NULL) == 0 && setgid(65534) == 0 && setuid(65534) == 0, "changing user");
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the change has cleared it */
}

void cover_folder(const char *path, const char *options, bool read_only)
{
    require(unshare(CLONE_NEWNS) == 0 && mount("none", "/", "", MS_REC | MS_PRIVATE, NULL) == 0,
            "a mount namespace");
    require(mount("tmpfs", path, "tmpfs", read_only ? MS_RDONLY : 0, options) == 0, "mounting");
}

void refuse_system_call(unsigned number, unsigned error)
{
    require(filter_system_call(number, error), "a seccomp filter");
}

bool try_shell(const char *format, ...)
{
    /* `ip` and its kin are not on an ordinary user's path. */
    char command[1024] = "set -e; PATH=$PATH:/usr/sbin:/sbin; ";
    size_t used = strlen(command);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + used, sizeof command - used, format, arguments);
    va_end(arguments);
    return system(command) == 0;
}

void lay_cable(const char *name, int rank, int other)
{
    if (!try_shell("ip link add %s netns %d type veth peer name %s netns %d", name, pid_of(rank),
                   name, pid_of(other)))
        skip_test("this needs the ip command, and a kernel with veth devices");
}

void become_hosts(role *me)
{
    enter_network_namespace();
    idle_barrier(me);
    if (me->rank == 0)
        lay_cable("wire", 0, 1);
    idle_barrier(me);
    shell("ip address add 10.1.0.%d/24 dev wire; ip link set wire up", me->rank + 1);
    idle_barrier(me);
}

void drop_packets_to(const char *address, const char *interface)
{
    shell("ip neighbour replace %s dev %s lladdr 02:00:00:00:00:99", address, interface);
}

pid_t fork_child(void)
{
    fflush(NULL);
    pid_t child = fork();
    check(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void await_success(pid_t child)
{
    int status;
    check(waitpid(child, &status, 0) == child);
    check_equal(status, 0);
}
