/* One rank's life in a job. A fault may end the job, with a reason; the next job must then work. */
#include <fcntl.h>
#include <ferrule/bootstrap.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpose.h"
#include "journey.h"
#include "process.h"

static fault *planned;
static unsigned calls, failures_left;

static _Noreturn void give_up(int line, const char *why)
{
    fprintf(stderr, "%s:%d: %s\n", __FILE__, line, why);
    _exit(EXIT_FAILURE);
}

#define require(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition " is false"))

static bool strike(const char *function)
{
    if (strcmp(function, planned->function) != 0 || ++calls < planned->call || !failures_left)
        return false;
    failures_left--;
    return planned->struck = true;
}

static bool error_was_logged(void)
{
    static char log[1 << 16];
    ssize_t length = pread(STDERR_FILENO, log, sizeof log - 1, 0);
    log[length > 0 ? length : 0] = '\0';
    return strstr(log, "Ferrule ERROR");
}

static ucs_status_t work(ferrule_bootstrap_h job, ucp_worker_h worker)
{
    unsigned own = 10 + ferrule_bootstrap_rank(job), all[2] = {0};
    ucs_status_t status = ferrule_bootstrap_allgather(job, &own, sizeof own, all);
    if (status != UCS_OK)
        return status;
    require(all[0] == 10 && all[1] == 11);

    ucp_ep_h endpoints[2];
    status = ferrule_bootstrap_connect(job, worker, NULL, endpoints);
    require(!endpoints[0] == (status != UCS_OK) && !endpoints[1] == (status != UCS_OK));
    return status == UCS_OK ? ferrule_bootstrap_disconnect(job, worker, endpoints) : status;
}

/* The other journeys see to the making of a worker, so faults strike only within the job. */
static ucs_status_t be_rank(const char *rank, bool (*faults)(const char *))
{
    require(setenv("FERRULE_BOOTSTRAP_RANK", rank, 1) == 0);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    require(ucp_init(&params, NULL, &context) == UCS_OK);
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);

    should_fail = faults;
    ferrule_bootstrap_h job = NULL;
    ucs_status_t status = ferrule_bootstrap_create(NULL, &job);
    if (status == UCS_OK)
        status = work(job, worker);
    ferrule_bootstrap_destroy(job);
    should_fail = NULL;

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return status;
}

static ucs_status_t run_job(bool as_root, bool (*faults)(const char *))
{
    pid_t other = fork();
    require(other >= 0);
    if (other == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO); /* its errors explain nothing */
        _exit(be_rank(as_root ? "1" : "0", NULL) != UCS_OK);
    }
    ucs_status_t status = be_rank(as_root ? "0" : "1", faults);
    if (status != UCS_OK)
        kill(other, SIGKILL);
    int ending;
    require(waitpid(other, &ending, 0) == other && (status != UCS_OK || ending == 0));
    return status;
}

void travel_in_job(const journey *route, fault *chosen_fault)
{
    planned = chosen_fault;
    /* A rank pauses longer after each failed call to rank 0, so fifty would take seconds. */
    failures_left = planned->repeats ? 4 : 1;
    require(setenv("UCX_TLS", route->transports, 1) == 0);
    require(setenv("FERRULE_BOOTSTRAP_SIZE", "2", 1) == 0);
    require(setenv("FERRULE_BOOTSTRAP_ROOT", "127.0.0.1:7000", 1) == 0);
    unsigned descriptors = count_descriptors();

    bool as_root = route->approach == AS_RANK_0;
    if (run_job(as_root, strike) != UCS_OK) {
        require(planned->struck && error_was_logged());
        require(run_job(as_root, NULL) == UCS_OK);
    }
    require(held.blocks == 0);
    require(held.mapped_bytes == 0);
    require(count_descriptors() == descriptors);
}
