/* Restricted containers: everything works, quietly, and on shared memory where that is possible. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "window.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONFINED \
    .apart = true, .bare = true, .peer_errors = true, .features = UCP_FEATURE_TAG | REMOTE_MEMORY

static void access_memory(role *me, memory_kind kind)
{
    window shared = open_window(me, kind, LARGE);
    await(me, start_put(me, &shared, 0, pattern(LARGE, TAG), LARGE));
    flush_endpoint(me);
    barrier(me);
    check_pattern(shared.local, LARGE, TAG);
    void *copy = blank(LARGE);
    await(me, start_get(me, &shared, 0, copy, LARGE));
    check_pattern(copy, LARGE, TAG);
    close_window(me, &shared);
}

static void work_over(role *me, const char *transport)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    access_memory(me, ALLOCATED);
    access_memory(me, USER_MEMORY);
    check_transport(me->ep, transport);
    check_equal(me->failure.calls, 0);
    barrier(me);
    shut_down(me);
}

/* The leak checker needs /proc and ptrace, so these roles end without it. */
static _Noreturn void work_and_leave(role *me, const char *transport)
{
    work_over(me, transport);
    leave(me);
}

TEST(dev_shm_is_tiny, CONFINED)
{
    cover_folder("/dev/shm", "size=4k", false);
    work_over(me, "posix");
}

TEST(dev_shm_is_read_only, CONFINED)
{
    cover_folder("/dev/shm", "", true);
    work_over(me, "posix");
}

TEST(dev_and_tmp_are_empty, CONFINED)
{
    cover_folder("/dev", "", true);
    cover_folder("/tmp", "", true);
    work_over(me, "posix");
}

TEST(sys_is_hidden, CONFINED)
{
    cover_folder("/sys", "", true);
    work_over(me, "posix");
}

TEST(proc_is_hidden, CONFINED)
{
    cover_folder("/proc", "", true);
    work_and_leave(me, "posix");
}

TEST(proc_is_hidden_from_one_and_only_tcp_is_allowed, CONFINED, .settings = {"UCX_TLS=tcp"})
{
    if (me->rank == 0)
        cover_folder("/proc", "", true);
    work_and_leave(me, "tcp");
}

TEST(copies_are_refused_to_one, CONFINED)
{
    if (me->rank == 0) {
        refuse_system_call(SYS_process_vm_readv, EPERM);
        refuse_system_call(SYS_process_vm_writev, EPERM);
    }
    work_over(me, "posix");
}

TEST(only_writing_across_is_refused, CONFINED)
{
    refuse_system_call(SYS_process_vm_writev, ENOSYS);
    work_over(me, "posix");
}

TEST(memfd_is_refused, CONFINED)
{
    refuse_system_call(SYS_memfd_create, ENOSYS);
    work_over(me, "tcp");
}

TEST(memfd_is_refused_to_one, CONFINED)
{
    if (me->rank == 0)
        refuse_system_call(SYS_memfd_create, EPERM);
    work_over(me, "tcp");
}

TEST(getrandom_is_refused, CONFINED)
{
    refuse_system_call(SYS_getrandom, ENOSYS);
    work_over(me, "posix");
}

TEST(files_may_only_be_small, CONFINED)
{
    check(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * KIB, 4 * KIB}) == 0);
    work_over(me, "tcp");
}

TEST(files_may_only_be_empty, CONFINED)
{
    check(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    work_over(me, "tcp");
}

TEST(loopback_is_down, CONFINED)
{
    if (me->rank == 0) {
        enter_network_namespace();
        shell("ip link set lo down");
    }
    idle_barrier(me);
    if (me->rank == 1)
        join_network_of(0);
    work_over(me, "posix");
}

TEST(pid_namespaces_differ, CONFINED)
{
    enter_pid_namespace();
    work_and_leave(me, "posix");
}

TEST(one_pid_namespace_is_inside_the_other, CONFINED)
{
    if (me->rank == 0)
        enter_pid_namespace();
    work_and_leave(me, "posix");
}

TEST(user_namespaces_differ, CONFINED)
{
    enter_user_namespace();
    work_and_leave(me, "posix");
}

TEST(everything_at_once, CONFINED)
{
    enter_user_namespace();
    enter_pid_namespace();
    cover_folder("/dev/shm", "size=4k", false);
    cover_folder("/sys", "", true);
    cover_folder("/proc", "", true);
    refuse_system_call(SYS_process_vm_readv, EPERM);
    refuse_system_call(SYS_process_vm_writev, EPERM);
    work_and_leave(me, "posix");
}

TEST(users_differ, CONFINED)
{
    if (me->rank == 1)
        become_nobody();
    work_and_leave(me, "tcp");
}

/* Returns the folder, which the roles have named in FERRULE_SHM_DIR. */
static const char *share_folder(role *me)
{
    static char made[] = "/tmp/ferrule-test-XXXXXX";
    const char *folder = made;
    if (me->rank == 0) {
        check(mkdtemp(made) && chmod(made, 01777) == 0);
        tell(me, 1, made, sizeof made);
    } else {
        folder = hear(me, 0, NULL);
    }
    setenv("FERRULE_SHM_DIR", folder, 1);
    return folder;
}

static _Noreturn void work_through(role *me, const char *folder)
{
    work_over(me, "posix");
    idle_barrier(me);
    if (me->rank == 0)
        check(rmdir(folder) == 0); /* so nothing was left in it */
    leave(me);
}

TEST(only_a_folder_is_shared, CONFINED)
{
    enter_user_namespace();
    enter_network_namespace();
    enter_pid_namespace();
    cover_folder("/dev/shm", "size=4k", false);
    work_through(me, share_folder(me));
}

TEST(a_folder_is_shared_between_users, CONFINED)
{
    enter_network_namespace();
    if (me->rank == 1)
        become_nobody();
    idle_barrier(me);
    work_through(me, share_folder(me));
}

TEST(nothing_is_shared, CONFINED)
{
    enter_network_namespace();
    open_worker(me);
    exchange_addresses(me);
    me->ep = create_endpoint(me->worker, me->addresses[me->peer]);
    check_status(finish(me, ucp_tag_send_nbx(me->ep, "", 1, TAG, &no_options)),
                 UCS_ERR_UNREACHABLE);
    take_line("FERRULE_SHM_DIR");
    close_endpoint(me, me->ep, 0);
}

TEST(the_folder_is_missing, CONFINED, .settings = {"FERRULE_SHM_DIR=/nonexistent/folder"})
{
    me->context = create_context(UCP_FEATURE_TAG);
    ucp_worker_h worker;
    check(ucp_worker_create(me->context, &(ucp_worker_params_t){0}, &worker) != UCS_OK);
    take_line("FERRULE_SHM_DIR=/nonexistent/folder");
}

TEST(a_death_is_noticed_across_containers, CONFINED)
{
    enter_user_namespace();
    enter_pid_namespace();
    cover_folder("/proc", "", true);
    open_worker(me);
    connect_through_listener(me);
    exchange_typical_messages(me);
    check_transport(me->ep, "posix");
    barrier(me);
    double since = seconds_now();
    if (me->rank == CLIENT) {
        progress_until(me, me->failure.calls);
        check_within(1, since);
    }
    leave(me);
}
