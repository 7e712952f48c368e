/* Waiting without hogging a processor, and the turns of roles that share a worker. */
#include "internal.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

enum {
    POLLS_PER_YIELD = 32,
    POLLS_BEFORE_SLEEPING = 1024,
    SLEEP_MICROSECONDS = 20,
    POLLS_TO_SETTLE = 4096,
};

const ucp_request_param_t no_options;

/* Turns go by ticket, since a plain mutex would let the role that gives one up take it back. */
static pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static unsigned next_ticket, current_ticket;
static _Thread_local bool has_turn;

void take_turn(void)
{
    pthread_mutex_lock(&turn_lock);
    for (unsigned ticket = next_ticket++; ticket != current_ticket;)
        pthread_cond_wait(&turn_changed, &turn_lock);
    pthread_mutex_unlock(&turn_lock);
    has_turn = true;
}

bool give_turn(void)
{
    if (!has_turn)
        return false;
    has_turn = false;
    pthread_mutex_lock(&turn_lock);
    current_ticket++;
    pthread_cond_broadcast(&turn_changed);
    pthread_mutex_unlock(&turn_lock);
    return true;
}

void rest(bool busy)
{
    static _Thread_local unsigned idle_polls;
    idle_polls = busy ? 0 : idle_polls + 1;
    if (busy || idle_polls % POLLS_PER_YIELD != 0)
        return;

    lag(WHILE_WAITING);
    if (give_turn())
        take_turn();
    else if (idle_polls < POLLS_BEFORE_SLEEPING)
        sched_yield();
    else
        usleep(SLEEP_MICROSECONDS);
}

void progress(role *me)
{
    rest(me->worker && ucp_worker_progress(me->worker) > 0);
}

void settle(role *me)
{
    for (int i = 0; i < POLLS_TO_SETTLE; i++)
        progress(me);
}

void settle_together(role *me, int hops)
{
    for (int hop = 0; hop < hops; hop++) {
        barrier(me);
        settle(me);
    }
    barrier(me);
}

ucs_status_t finish(role *me, ucs_status_ptr_t operation)
{
    if (!UCS_PTR_IS_PTR(operation))
        return UCS_PTR_STATUS(operation);
    progress_until(me, ucp_request_check_status(operation) != UCS_INPROGRESS);
    ucs_status_t status = ucp_request_check_status(operation);
    ucp_request_free(operation);
    return status;
}
