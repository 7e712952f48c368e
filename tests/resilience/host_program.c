/* The program that links the library is left alone, and may do what programs do. */
#include "base/hash.h"
#include "inbox.h"
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "window.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ferrule/ferrule.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define FEATURES (UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | REMOTE_MEMORY)
#define HOSTED .apart = true, .peer_errors = true, .features = FEATURES

enum {
    MOST_DESCRIPTORS = 256
};

/* Leaves open every kind of object that has a descriptor. */
static window use_everything(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    connect_through_listener(me);
    exchange_typical_messages(me);
    start_server(me);
    return open_window(me, ALLOCATED, MIB);
}

/* What a library could change behind a program's back. */
typedef struct {
    void (*handlers[NSIG])(int);
    sigset_t blocked;
    uint64_t libc_code;
    nlink_t threads;
} program_state;

static int hash_libc_code(struct dl_phdr_info *object, size_t size, void *hash)
{
    (void)size;
    for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "libc.so"); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
            *(uint64_t *)hash ^=
                fr_checksum((void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz);
    }
    return 0;
}

static program_state observe_program(void)
{
    program_state state = {0};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            state.handlers[number] = action.sa_handler;
    }
    sigprocmask(SIG_BLOCK, NULL, &state.blocked);
    dl_iterate_phdr(hash_libc_code, &state.libc_code);
    check(state.libc_code);
    struct stat tasks;
    check(stat("/proc/self/task", &tasks) == 0);
    state.threads = tasks.st_nlink;
    return state;
}

static void check_program(const program_state *before)
{
    program_state now = observe_program();
    for (int number = 1; number < NSIG; number++) {
        check(now.handlers[number] == before->handlers[number]);
        check_equal(sigismember(&now.blocked, number), sigismember(&before->blocked, number));
    }
    check_equal(now.libc_code, before->libc_code);
    check_equal(now.threads, before->threads);
}

TEST(signals_threads_and_libc_are_left_alone, HOSTED, .bare = true)
{
    program_state before = observe_program();
    footprint held = measure_footprint();
    window shared = use_everything(me);
    check_program(&before);
    close_window(me, &shared);
    shut_down(me);
    await_footprint(me, held);
}

TEST(no_descriptor_survives_exec, HOSTED, .bare = true)
{
    int flags[MOST_DESCRIPTORS];
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        flags[fd] = fcntl(fd, F_GETFD);
    window shared = use_everything(me);
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        check(fcntl(fd, F_GETFD) == flags[fd] || fcntl(fd, F_GETFD) == FD_CLOEXEC);
    close_window(me, &shared);
}

TEST(writing_to_a_dead_peer_raises_no_sigpipe, HOSTED)
{
    signal(SIGPIPE, SIG_DFL);
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == RECEIVER) {
        while (ucp_worker_arm(me->worker) != UCS_OK) /* so that it is sent wake-ups as well */
            progress(me);
        kill_role(RECEIVER);
    }
    await_exit(RECEIVER);
    const char *bytes = scratch(KIB);
    for (int i = 0; i < 100; i++, usleep(200)) {
        ucs_status_ptr_t request = ucp_tag_send_nbx(me->ep, bytes, KIB, TAG, &no_options);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
    progress_until(me, me->failure.calls);
    take_output();
}

TEST(logging_to_a_closed_pipe_raises_no_sigpipe, HOSTED)
{
    signal(SIGPIPE, SIG_DFL);
    int ends[2], output = dup(STDERR_FILENO);
    check(pipe(ends) == 0);
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    ucp_rkey_h key;
    ucs_status_t status = ucp_ep_rkey_unpack(me->ep, scratch(KIB), &key);
    dup2(output, STDERR_FILENO);
    check(status != UCS_OK);
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int number)
{
    (void)number;
    interruptions++;
}

static void interrupt_every(suseconds_t microseconds)
{
    check(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_interruption}, NULL) == 0);
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    check(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static void wait_for_late_message(role *me)
{
    if (me->rank == SENDER) {
        progress_for(me, 0.005);
        send_message(me, SMALL, TAG);
        return;
    }
    transfer receiving = post_receive(me->worker, SMALL, TAG, EXACT);
    while (is_pending(receiving.request))
        if (!ucp_worker_progress(me->worker))
            check_ok(ucp_worker_wait(me->worker));
    finish_receive(me, receiving, SMALL, TAG);
}

TEST(a_storm_of_signals_is_survived, HOSTED, .bare = true)
{
    interrupt_every(100);
    for (int round = 0; round < 10; round++) {
        window shared = use_everything(me);
        wait_for_late_message(me);
        close_window(me, &shared);
        check_equal(me->failure.calls, 0);
        idle_barrier(me);
        shut_down(me);
    }
    interrupt_every(0);
    check(interruptions > 100);
}

TEST(children_come_and_go_during_transfers, HOSTED)
{
    for (int round = 0; round < 6; round++) {
        transfer receiving = post_receive(me->worker, LARGE, TAG, EXACT);
        transfer sending = start_send(me->ep, LARGE, TAG);
        for (int i = 0; i < round; i++)
            progress(me);
        shell("true");
        pid_t child = fork_child();
        if (child == 0)
            _exit(EXIT_SUCCESS);
        finish_receive(me, receiving, LARGE, TAG);
        finish_send(me, sending);
        await_success(child);
    }
    check_equal(me->failure.calls, 0);
}

/* Links are mostly address space, which a program that locks its memory must not have to fill. */
TEST(locking_all_memory_does_not_fill_the_links, HOSTED, .shared_memory = true)
{
    enum {
        LINKS = 32
    };
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur < 8 * MIB ||
        mlockall(MCL_FUTURE) != 0)
        skip_test("this process may not lock enough memory");
    barrier(me);
    size_t before = peak_resident_size();
    for (int i = 0; i < LINKS; i++) {
        finish_send(me, start_send(connect_to(me, me->peer), SMALL, TAG));
        expect_message(me, SMALL, TAG);
    }
    check(peak_resident_size() - before < LINKS * MIB / 4);
    munlockall();
}

/* As the exit handlers of a forked Python do. */
TEST(a_child_destroys_what_it_inherited, HOSTED, .bare = true)
{
    window shared = use_everything(me);
    pid_t child = fork_child();
    if (child == 0) {
        ucp_worker_progress(me->worker);
        ucp_rkey_destroy(shared.rkey);
        finish(me, ucp_ep_close_nbx(me->ep, &no_options));
        ucp_mem_unmap(me->context, shared.handle);
        shut_down(me);
        _exit(EXIT_SUCCESS);
    }
    await_success(child);
    barrier(me);
    exchange_typical_messages(me);
    char *copy = scratch(MIB);
    await(me, start_get(me, &shared, 0, copy, MIB));
    check_untouched(copy, MIB);
    check_equal(me->failure.calls, 0);
    close_window(me, &shared);
}

TEST(a_child_that_uses_an_inherited_endpoint_is_told_why_not, HOSTED)
{
    exchange_typical_messages(me);
    pid_t child = fork_child();
    if (child == 0) {
        check(finish(me, ucp_tag_send_nbx(me->ep, "", 1, TAG, &no_options)) != UCS_OK);
        _exit(EXIT_SUCCESS);
    }
    await_success(child);
    take_line("fork");
    exchange_typical_messages(me);
}

static ucs_status_t keep_offer(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length, (void)length, (void)param;
    *(void **)arg = data;
    return UCS_INPROGRESS;
}

/* Taking any of these would answer the sender, over a link that the child does not have. */
TEST(a_child_leaves_what_has_arrived_to_its_parent, .apart = true,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM)
{
    void *offer = NULL;
    set_handler(me, 1, 0, keep_offer, (void *)&offer);
    barrier(me);
    if (me->rank == SENDER) {
        transfer waiting = start_sync_send(me->ep, SMALL, TAG);
        await(me, ucp_stream_send_nbx(me->ep, "s", 1, &no_options));
        await(me, start_letter(me->ep, 1, 0, SMALL, UCP_AM_SEND_FLAG_RNDV));
        finish_send(me, waiting);
        return;
    }
    progress_until(me, offer);
    char *room = scratch(SMALL);
    size_t length;
    pid_t child = fork_child();
    if (child == 0) {
        ucs_status_ptr_t refused = UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
        check(ucp_tag_recv_nbx(me->worker, room, SMALL, TAG, EXACT, &no_options) == refused);
        check(ucp_am_recv_data_nbx(me->worker, offer, room, SMALL, &no_options) == refused);
        check(ucp_stream_recv_nbx(me->ep, room, 1, &length, &no_options) == refused);
        check(ucp_stream_recv_data_nb(me->ep, &length) == refused);
        ucp_am_data_release(me->worker, offer);
        _exit(EXIT_SUCCESS);
    }
    await_success(child);
    check_equal(count_occurrences(take_output(), "after fork()"), 4);
    expect_message(me, SMALL, TAG);
    await(me, ucp_stream_recv_nbx(me->ep, room, 1, &length, &no_options));
    check_equal(room[0], 's');
    await(me, ucp_am_recv_data_nbx(me->worker, offer, room, SMALL, &no_options));
    check(memcmp(room, pattern(SMALL, SMALL), SMALL) == 0);
}

/* It outlives its parent, and ends when the survivor has said so or gone. */
static _Noreturn void be_orphan(role *me)
{
    alarm(20);
    open_worker(me);
    me->ep = connect_to(me, me->peer);
    finish_send(me, start_sync_send(me->ep, LARGE, TAG + 100));
    hear_value(me, me->peer);
    finish_send(me, start_sync_send(me->ep, LARGE, TAG + 101));
    _exit(EXIT_SUCCESS);
}

TEST(a_child_has_its_own_context_and_does_not_hide_a_death, HOSTED)
{
    exchange_typical_messages(me);
    if (me->rank == 1) {
        if (fork() == 0)
            be_orphan(me);
        pause();
    }
    expect_message(me, LARGE, TAG + 100);
    double since = seconds_now();
    kill_role(1);
    progress_until(me, me->failure.calls);
    check_within(1, since);
    tell_value(me, 1, 0);
    expect_message(me, LARGE, TAG + 101);
}

/* A copy of the library's file, which the loader takes for another library. */
static const char *copy_library(void)
{
    int original = open(ferrule_library_path(), O_RDONLY | O_CLOEXEC);
    int copy = memfd_create("second-copy", MFD_CLOEXEC);
    check(original >= 0 && copy >= 0);
    while (sendfile(copy, original, NULL, MIB) > 0)
        continue;
    close(original);
    static char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    return path;
}

#define in(library, function) ((__typeof__(function) *)dlsym(library, #function))

/* Sends one message from the copy to the worker of the original, in the same process. */
static void send_from_copy(role *me, void *copy)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_ep_params_t to_original = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                   .address = me->addresses[me->rank]};
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    check_ok(in(copy, ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params, NULL, &context));
    check_ok(in(copy, ucp_worker_create)(context, &(ucp_worker_params_t){0}, &worker));
    check_ok(in(copy, ucp_ep_create)(worker, &to_original, &ep));

    transfer receiving = post_receive(me->worker, MEDIUM, TAG + 100, EXACT);
    void *request = in(copy, ucp_tag_send_sync_nbx)(ep, pattern(MEDIUM, TAG + 100), MEDIUM,
                                                    TAG + 100, &no_options);
    check(UCS_PTR_IS_PTR(request));
    while (in(copy, ucp_request_check_status)(request) == UCS_INPROGRESS) {
        in(copy, ucp_worker_progress)(worker);
        progress(me);
    }
    in(copy, ucp_request_free)(request);
    finish_receive(me, receiving, MEDIUM, TAG + 100);
    in(copy, ucp_worker_destroy)(worker);
    in(copy, ucp_cleanup)(context);
}

TEST(a_second_copy_is_loaded_and_unloaded_repeatedly, HOSTED)
{
    const char *path = copy_library();
    exchange_typical_messages(me);
    program_state before = observe_program();
    footprint held = measure_footprint();
    for (int round = 0; round < 30; round++) {
        void *copy = dlopen(path, RTLD_NOW | (round % 2 ? RTLD_GLOBAL : RTLD_LOCAL));
        check(copy && in(copy, ucp_cleanup) != ucp_cleanup);
        send_from_copy(me, copy);
        check(dlclose(copy) == 0);
    }
    pid_t child = fork_child(); /* which runs any handler that the copy has left behind */
    if (child == 0)
        _exit(EXIT_SUCCESS);
    await_success(child);
    check_program(&before);
    await_footprint(me, held);
    exchange_typical_messages(me);
}
