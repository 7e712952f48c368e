/*
 * Usage: unloading_host PLUGIN
 * Runs a plug-in that uses MPI, closes it, and then lets threads end, as Realm does. The C library
 * calls madvise() on the stack of each.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum {
    THREADS = 4
};

static pthread_barrier_t closed;

static void *await_closing(void *arg)
{
    pthread_barrier_wait(&closed);
    return arg;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&closed, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, await_closing, NULL) != 0)
            return 1;
    }

    void *plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*run_ring)(void) = plugin ? dlsym(plugin, "run_ring") : NULL;
    if (!run_ring || run_ring() != 0 || dlclose(plugin) != 0 ||
        dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD))
        return 1;
    printf("process %d has unloaded the plug-in\n", getpid());
    fflush(stdout);

    pthread_barrier_wait(&closed);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("the threads of process %d have ended\n", getpid());
    return 0;
}
