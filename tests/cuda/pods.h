/* Two processes on one host that may not trace each other, or that share almost nothing. */
#ifndef TESTS_CUDA_PODS_H
#define TESTS_CUDA_PODS_H

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpu.h"
#include "sandbox.h"

/* What kernel.yama.ptrace_scope=1 does between processes that are not related. */
static inline void forbid_tracing(void)
{
    enum {
        PIDFD_GETFD = 438
    };
    refuse_system_call(SYS_process_vm_readv, EPERM);
    refuse_system_call(SYS_process_vm_writev, EPERM);
    refuse_system_call(PIDFD_GETFD, EPERM);
}

#define PODS .apart = true, .bare = true, .shared_memory = true

/* Collective. Connects the roles, each in namespaces of its own, and returns their one folder. */
static inline const char *become_pods(role *me)
{
    static char made[] = "/tmp/ferrule-test-XXXXXX";
    enter_network_namespace();
    enter_pid_namespace();
    forbid_tracing();
    if (me->rank == 0) {
        check(mkdtemp(made));
        tell(me, 1, made, sizeof made);
    }
    const char *folder = me->rank == 0 ? made : hear(me, 0, NULL);
    setenv("FERRULE_SHM_DIR", folder, 1);
    start_fake_cuda(me);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    return folder;
}

static inline _Noreturn void leave_pods(role *me, const char *folder)
{
    barrier(me);
    shut_down(me);
    idle_barrier(me);
    if (me->rank == 0)
        check(rmdir(folder) == 0); /* so nothing was left in it */
    leave(me);
}

#endif
