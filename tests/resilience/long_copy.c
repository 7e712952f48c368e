#include "long_copy.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static role *watched;
static void (*pending)(role *me);

void before_long_copy(role *me, void (*action)(role *me))
{
    watched = me;
    pending = action;
}

bool long_copy_was_caught(void)
{
    return watched && !pending;
}

static void catch_if_long(const struct iovec *copy)
{
    void (*action)(role * me) = pending;
    if (!action || copy->iov_len < 4 * KIB)
        return;
    pending = NULL;
    action(watched);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals,
                         const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    catch_if_long(local);
    return syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals,
                          const struct iovec *remote, unsigned long remotes, unsigned long flags)
{
    catch_if_long(local);
    return syscall(SYS_process_vm_writev, pid, local, locals, remote, remotes, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
