/*
 * Preloaded in front of either library, so that a rank with nothing to do gives up its core.
 * MPICH, UCC, OpenSHMEM and Open MPI's one-sided layer all wait by spinning, which costs a whole
 * time slice for each message when there are more ranks than free cores.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    IDLE_POLLS_PER_YIELD = 16
};

typedef unsigned progress_function(void *worker);
progress_function ucp_worker_progress;

/* By name, because RTLD_NEXT misses a library that Python loaded privately. */
static progress_function *real_progress(void)
{
    static progress_function *_Atomic real;
    if (!real) {
        void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
        real = (progress_function *)dlsym(library, "ucp_worker_progress");
    }
    return real;
}

unsigned ucp_worker_progress(void *worker)
{
    static _Thread_local unsigned idle_polls;
    unsigned events = real_progress()(worker);
    idle_polls = events ? 0 : idle_polls + 1;
    if (idle_polls == IDLE_POLLS_PER_YIELD) {
        idle_polls = 0;
        sched_yield();
    }
    return events;
}
