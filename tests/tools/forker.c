/* Forks while other threads call dlopen(). Every child must be able to load the library named. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a library that guards its plug-ins against fork() has. */
static pthread_mutex_t plugins = PTHREAD_MUTEX_INITIALIZER;

static void open_loaded(void)
{
    dlopen("libc.so.6", RTLD_NOW);
}

static void lock_plugins(void)
{
    pthread_mutex_lock(&plugins);
}

static void unlock_plugins(void)
{
    open_loaded();
    pthread_mutex_unlock(&plugins);
}

static void *open_freely(void *unused)
{
    for (;;)
        open_loaded();
    return unused;
}

static void *open_under_the_lock(void *unused)
{
    for (;; usleep(10)) {
        lock_plugins();
        unlock_plugins();
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_atfork(lock_plugins, unlock_plugins, unlock_plugins);
    pthread_t thread;
    if (argc != 2 || pthread_create(&thread, NULL, open_freely, NULL) != 0 ||
        pthread_create(&thread, NULL, open_under_the_lock, NULL) != 0)
        return 2;

    for (int i = 0; i < 200; i++) {
        usleep(200);
        if (fork() == 0) {
            alarm(20);
            _exit(dlopen(argv[1], RTLD_NOW) == NULL);
        }
        int status;
        if (wait(&status) < 0 || status != 0)
            return 1;
    }
    return 0;
}
