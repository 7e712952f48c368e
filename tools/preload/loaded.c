/*
 * dl_iterate_phdr() holds a lock that fork() does not reset. A child that was made while another
 * thread held it would hang in its first dlopen(). So fork() waits for every walk to end.
 */
#include "preload.h"

#include <pthread.h>

/* Walks share it, since a program may call dlopen() from inside a walk of its own. */
static pthread_rwlock_t walking = PTHREAD_RWLOCK_INITIALIZER;

int loaded_visit(loaded_visitor *visit, void *arg)
{
    pthread_rwlock_rdlock(&walking);
    int result = dl_iterate_phdr(visit, arg);
    pthread_rwlock_unlock(&walking);
    return result;
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&walking);
}

static void in_parent(void)
{
    pthread_rwlock_unlock(&walking);
}

static void in_child(void)
{
    pthread_rwlock_init(&walking, NULL);
}

void loaded_guard_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}
