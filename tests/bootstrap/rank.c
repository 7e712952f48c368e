/*
 * One rank of a job. It takes the steps that its arguments name, and prints a line for each: what
 * it learnt, or the error. A result that is wrong ends it with status 2, and an error with 1.
 */
#include <dlfcn.h>
#include <ferrule/bootstrap.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_RANKS = 64,
    LONG_MESSAGE = 1 << 20,
};

static ferrule_bootstrap_h job;
static unsigned rank, size;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoints[MOST_RANKS];
static const ucp_request_param_t plain;

static _Noreturn void give_up(int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false\n", __FILE__, line, condition);
    _exit(2);
}

#define require(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

static ucs_status_t finish(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        if (!ucp_worker_progress(worker))
            sched_yield();
    }
    ucp_request_free(request);
    return status;
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static size_t number(const char *text)
{
    return strtoul(text, NULL, 10);
}

static ucs_status_t join_with(const ferrule_bootstrap_params_t *params)
{
    static struct sigaction before[NSIG], after;
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &before[signal]);
    ucs_status_t status = ferrule_bootstrap_create(params, &job);
    for (int signal = 1; signal < NSIG; signal++)
        require(sigaction(signal, NULL, &after) || after.sa_handler == before[signal].sa_handler);
    if (status != UCS_OK)
        return status;
    rank = ferrule_bootstrap_rank(job);
    size = ferrule_bootstrap_size(job);
    require(size <= MOST_RANKS);
    printf("rank %u of %u by %s\n", rank, size, ferrule_bootstrap_method(job));
    return UCS_OK;
}

/* With a value, a configuration names the method, and is released before the job is used. */
static ucs_status_t join(const char *method)
{
    if (!method[0])
        return join_with(NULL);
    ucp_config_t *config;
    require(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    require(ucp_config_modify(config, "FERRULE_BOOTSTRAP", method) == UCS_OK);
    ucs_status_t status =
        join_with(&(ferrule_bootstrap_params_t){FERRULE_BOOTSTRAP_PARAM_FIELD_CONFIG, config});
    ucp_config_release(config);
    return status;
}

static ucs_status_t leave(const char *unused)
{
    (void)unused;
    ferrule_bootstrap_destroy(job);
    job = NULL;
    return UCS_OK;
}

static unsigned char pattern(size_t owner, size_t offset, unsigned round)
{
    return (unsigned char)(owner * 31 + offset % 251 + round);
}

/* Every other round is in place. */
static ucs_status_t gather(const char *bytes)
{
    static unsigned round;
    size_t length = number(bytes);
    unsigned char *all = calloc(size * length + 1, 1), *apart = malloc(length + 1);
    require(all && apart);
    unsigned char *mine = ++round % 2 ? apart : all + rank * length;
    for (size_t i = 0; i < length; i++)
        mine[i] = pattern(rank, i, round);
    ucs_status_t status = ferrule_bootstrap_allgather(job, mine, length, all);
    for (size_t i = 0; status == UCS_OK && i < size * length; i++)
        require(all[i] == pattern(i / length, i % length, round));
    require(all[size * length] == 0);
    free(all);
    free(apart);
    return status;
}

static ucs_status_t barrier(const char *unused)
{
    (void)unused;
    return ferrule_bootstrap_barrier(job, NULL, 0);
}

/* The ranks share a clock. None may leave before the first and the last, which dawdle, arrive. */
static ucs_status_t timed_barrier(const char *unused)
{
    (void)unused;
    for (int turn = 0; turn < 2; turn++) {
        if (rank == (turn ? size - 1 : 0))
            usleep(50000);
        uint64_t arrival = now(), arrivals[MOST_RANKS];
        require(ferrule_bootstrap_barrier(job, NULL, 0) == UCS_OK);
        uint64_t departure = now();
        require(ferrule_bootstrap_allgather(job, &arrival, sizeof arrival, arrivals) == UCS_OK);
        for (unsigned other = 0; other < size; other++)
            require(arrivals[other] <= departure);
    }
    return UCS_OK;
}

/* With a value, that is UCX_TLS for this rank's worker. */
static ucs_status_t connect_all(const char *transports)
{
    ucp_config_t *config;
    require(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    require(!transports[0] || ucp_config_modify(config, "TLS", transports) == UCS_OK);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    require(ucp_init(&params, config, &context) == UCS_OK);
    ucp_config_release(config);
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);

    memset(endpoints, 1, sizeof endpoints);
    ucp_ep_params_t common = {.field_mask = UCP_EP_PARAM_FIELD_USER_DATA, .user_data = &job};
    ucs_status_t status = ferrule_bootstrap_connect(job, worker, &common, endpoints);
    for (unsigned other = 0; other < size; other++) {
        ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};
        if (status == UCS_OK)
            require(ucp_ep_query(endpoints[other], &attr) == UCS_OK && attr.user_data == &job);
        else
            require(!endpoints[other]);
    }
    return status;
}

/* Each message says whom it is for, which shows that the endpoints are in the ranks' order. */
static ucs_status_t talk(const char *unused)
{
    (void)unused;
    unsigned sent[MOST_RANKS];
    void *sends[MOST_RANKS] = {0};
    for (unsigned other = 0; other < size; other++) {
        sent[other] = other;
        sends[other] = ucp_tag_send_nbx(endpoints[other], &sent[other], sizeof *sent, rank, &plain);
    }
    for (unsigned other = 0; other < size; other++) {
        unsigned addressee = size;
        require(finish(ucp_tag_recv_nbx(worker, &addressee, sizeof addressee, other, UINT64_MAX,
                                        &plain)) == UCS_OK);
        require(addressee == rank);
    }
    for (unsigned other = 0; other < size; other++)
        require(finish(sends[other]) == UCS_OK);
    return UCS_OK;
}

static ucs_status_t disconnect(const char *unused)
{
    (void)unused;
    ucs_status_t status = ferrule_bootstrap_disconnect(job, worker, endpoints);
    for (unsigned other = 0; other < size; other++)
        require(!endpoints[other]);
    return status;
}

/*
 * One rank sends to all the others, which have only posted a receive when they enter the barrier
 * or the disconnection. A synchronous send ends only if they make progress in there.
 */
static ucs_status_t straggle(unsigned sender, bool closing)
{
    static char message[LONG_MESSAGE];
    memset(message, rank == sender ? 'x' : 0, sizeof message);
    void *receive = NULL;
    if (rank != sender)
        receive = ucp_tag_recv_nbx(worker, message, sizeof message, MOST_RANKS, UINT64_MAX, &plain);
    else
        usleep(50000);
    for (unsigned other = 0; rank == sender && other < size; other++) {
        if (other != rank)
            require(finish(ucp_tag_send_sync_nbx(endpoints[other], message, sizeof message,
                                                 MOST_RANKS, &plain)) == UCS_OK);
    }
    ucs_status_t status = closing ? disconnect("") : ferrule_bootstrap_barrier(job, &worker, 1);
    require(finish(receive) == UCS_OK && message[LONG_MESSAGE - 1] == 'x');
    return status;
}

static ucs_status_t straggle_all(const char *unused)
{
    (void)unused;
    require(straggle(0, false) == UCS_OK && straggle(size - 1, false) == UCS_OK);
    return straggle(size - 1, true);
}

static ucs_status_t misuse(const char *unused)
{
    (void)unused;
    ferrule_bootstrap_h other;
    ucp_ep_h spare[MOST_RANKS];
    char byte = 0;
    const ucs_status_t refused = UCS_ERR_INVALID_PARAM;
    const ucp_ep_params_t addressed = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    require(ferrule_bootstrap_create(NULL, NULL) == refused);
    require(ferrule_bootstrap_create(&(ferrule_bootstrap_params_t){.field_mask = UCS_BIT(40)},
                                     &other) == UCS_ERR_UNSUPPORTED);
    require(ferrule_bootstrap_barrier(NULL, NULL, 0) == refused);
    require(ferrule_bootstrap_barrier(job, NULL, 1) == refused);
    require(ferrule_bootstrap_allgather(job, NULL, 1, &byte) == refused);
    require(ferrule_bootstrap_allgather(job, &byte, SIZE_MAX, &byte) == refused);
    require(ferrule_bootstrap_connect(job, NULL, NULL, spare) == refused);
    require(ferrule_bootstrap_connect(job, worker, &addressed, spare) == refused);
    require(ferrule_bootstrap_disconnect(job, worker, NULL) == refused);
    ferrule_bootstrap_destroy(NULL);
    return UCS_OK;
}

/* The child cannot use the job. With a value it lives on, and must not hide its parent's death. */
static ucs_status_t fork_child(const char *seconds)
{
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        require(ferrule_bootstrap_barrier(job, NULL, 0) == UCS_ERR_INVALID_PARAM);
        ferrule_bootstrap_destroy(job);
        sleep((unsigned)number(seconds));
        _exit(0);
    }
    int ending;
    require(seconds[0] || (waitpid(child, &ending, 0) == child && ending == 0));
    return UCS_OK;
}

static ucs_status_t nap(const char *milliseconds)
{
    usleep(1000 * (useconds_t)number(milliseconds));
    return UCS_OK;
}

static void on_signal(int number)
{
    (void)number;
}

/* Takes a signal once the module has begun to load MPI, which then takes far longer to start. */
static void *take_signal(void *unused)
{
    while (!dlsym(RTLD_DEFAULT, "MPI_Init"))
        usleep(100);
    signal(SIGWINCH, on_signal);
    return unused;
}

static ucs_status_t join_among_threads(const char *method)
{
    struct sigaction before, after;
    sigaction(SIGSEGV, NULL, &before);
    pthread_t thread;
    require(setenv("FERRULE_BOOTSTRAP", method, 1) == 0);
    require(pthread_create(&thread, NULL, take_signal, NULL) == 0);
    require(ferrule_bootstrap_create(NULL, &job) == UCS_OK);
    pthread_join(thread, NULL);
    require(signal(SIGWINCH, SIG_DFL) == on_signal);
    require(sigaction(SIGSEGV, NULL, &after) == 0 && after.sa_handler == before.sa_handler);
    printf("rank %u of %u by %s\n", ferrule_bootstrap_rank(job), ferrule_bootstrap_size(job),
           ferrule_bootstrap_method(job));
    return UCS_OK;
}

static ucs_status_t die(const char *unused)
{
    (void)unused;
    raise(SIGKILL);
    return UCS_OK;
}

/* These three act as Python would, which opens MPI locally. */

static ucs_status_t start_mpi(const char *soname)
{
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    int (*init)(int *, char ***) = library ? dlsym(library, "MPI_Init") : NULL;
    require(init && init(NULL, NULL) == 0);
    return UCS_OK;
}

static ucs_status_t end_mpi(const char *soname)
{
    int (*finalize)(void) = dlsym(dlopen(soname, RTLD_NOW | RTLD_NOLOAD), "MPI_Finalize");
    require(finalize && finalize() == 0);
    return UCS_OK;
}

static ucs_status_t show_mpi(const char *soname)
{
    int over, (*finalized)(int *) = dlsym(dlopen(soname, RTLD_NOW | RTLD_NOLOAD), "MPI_Finalized");
    require(finalized && finalized(&over) == 0);
    printf("MPI is %s\n", over ? "finalised" : "running");
    return UCS_OK;
}

static ucs_status_t show_modules(const char *unused)
{
    (void)unused;
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps);
    bool any = false;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        any |= strstr(line, "/ferrule_pmix.so") || strstr(line, "/ferrule_mpi.so");
    fclose(maps);
    printf("%s module is loaded\n", any ? "a" : "no");
    return UCS_OK;
}

static const struct {
    const char *name;
    ucs_status_t (*take)(const char *value);
} steps[] = {
    {"join", join},
    {"join-among-threads", join_among_threads},
    {"leave", leave},
    {"gather", gather},
    {"barrier", barrier},
    {"timed-barrier", timed_barrier},
    {"connect", connect_all},
    {"talk", talk},
    {"straggle", straggle_all},
    {"disconnect", disconnect},
    {"misuse", misuse},
    {"fork", fork_child},
    {"nap", nap},
    {"die", die},
    {"start-mpi", start_mpi},
    {"end-mpi", end_mpi},
    {"show-mpi", show_mpi},
    {"show-modules", show_modules},
};

/* Usage: bootstrap_rank STEP[=VALUE]... */
int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool failed = false;
    for (int i = 1; i < argc; i++) {
        char *value = argv[i], *name = strsep(&value, "=");
        size_t step = 0;
        while (strcmp(steps[step].name, name) != 0)
            require(++step < sizeof steps / sizeof *steps);
        ucs_status_t status = steps[step].take(value ? value : "");
        if (status != UCS_OK)
            printf("%s: %s\n", name, ucs_status_string(status));
        failed |= status != UCS_OK;
        if (failed && !job)
            break;
    }
    if (worker) {
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
    }
    ferrule_bootstrap_destroy(job);
    return failed;
}
