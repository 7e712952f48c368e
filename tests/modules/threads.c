/* Loading a module undoes what the module did, and nothing that another thread did meanwhile. */
#include "surroundings.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool loaded;

static void *load_fabric_module(void *unused)
{
    describe_transport("ofi");
    loaded = true;
    return unused;
}

static sighandler_t handler_of(int number)
{
    struct sigaction action;
    check(sigaction(number, NULL, &action) == 0);
    return action.sa_handler;
}

static void on_signal(int number)
{
    (void)number;
}

TEST(another_threads_changes_stand, BY_HAND,
     .settings = {"UCX_TLS=ofi,tcp", "FERRULE_MODULE_DIR=" FAULTY "/slow"})
{
    setenv("APP_CHANGED", "before", 1);
    setenv("APP_REMOVED", "before", 1);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, on_signal);
    sigset_t go_on;
    sigemptyset(&go_on);
    sigaddset(&go_on, SIGURG);
    pthread_sigmask(SIG_BLOCK, &go_on, NULL);
    pthread_t loader;
    check(pthread_create(&loader, NULL, load_fabric_module, NULL) == 0);
    while (handler_of(SIGTERM) == SIG_IGN)
        usleep(100);

    setenv("APP_ADDED", "after", 1);
    setenv("APP_CHANGED", "after", 1);
    unsetenv("APP_REMOVED");
    signal(SIGUSR1, on_signal);
    signal(SIGHUP, SIG_DFL);
    signal(SIGQUIT, _Exit); /* the module needs libc, but so does the program */
    void *library = dlopen(FAULTY "/libprograms_handlers.so", RTLD_NOW);
    check(library);
    ((void (*)(int))dlsym(library, "take_signal"))(SIGUSR2);
    process_state expected = observe_process();
    expected.handlers[SIGTERM] = SIG_IGN;

    pthread_kill(loader, SIGURG);
    pthread_join(loader, NULL);
    check_process(&expected);
}

#ifdef HAVE_FABRIC
/* Debian's libfabric needs a library that would take SIGTERM. */
TEST(libfabric_takes_nothing_from_another_thread, BY_HAND, .settings = {"UCX_TLS=ofi"})
{
    signal(SIGTERM, on_signal);
    process_state before = observe_process();
    pthread_t loader;
    check(pthread_create(&loader, NULL, load_fabric_module, NULL) == 0);
    for (; !loaded; usleep(100))
        check(handler_of(SIGTERM) == on_signal);
    pthread_join(loader, NULL);
    check(is_mapped("libfabric"));
    check_process(&before);
}
#endif
