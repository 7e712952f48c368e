/* Bootstrap through MPI: the program's own if it is running, or else one started for this. */
#include <ferrule/bootstrap_plugin.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/launcher.h"
#include "base/module_stamps.h"
#include "base/signals.h"
#include "binding.h"

FERRULE_MODULE_STAMP(FR_BOOTSTRAP_MODULE_INTERFACE);

static const ferrule_host_t *ferrule;

/* MPI belongs to the process, so its jobs share these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mpi_binding mpi;
static bool bound, started_here;
static unsigned jobs;

#define fail(status, ...) (ferrule->log(UCS_LOG_LEVEL_ERROR, "bootstrap: " __VA_ARGS__), (status))

static ucs_status_t check(int error, const char *action)
{
    if (error == MPI_OK)
        return UCS_OK;
    char text[MPI_LONGEST_TEXT] = "";
    mpi.error_string(error, text, &(int){0});
    return fail(UCS_ERR_IO_ERROR, "MPI cannot %s: %s", action, text);
}

static bool says(int (*question)(int *))
{
    int answer = 0;
    return question(&answer) == MPI_OK && answer;
}

/* Under another MPI's launcher, each process would quietly become a job of one. */
static ucs_status_t check_launcher(void)
{
    fr_launcher launcher = fr_launcher_find();
    bool starts_mpi = launcher.is_open_mpi || launcher.service == FR_SERVES_PMI;
    int size = 0;
    if (!starts_mpi || launcher.size <= 1 || mpi.comm_size(mpi.world, &size) != MPI_OK || size > 1)
        return UCS_OK;
    return fail(UCS_ERR_UNSUPPORTED,
                "the launcher started %d ranks, but MPI sees only this one: the library does not "
                "suit the launcher; see FERRULE_BOOTSTRAP_MPI_LIBRARY",
                launcher.size);
}

static ucs_status_t start(ferrule_bootstrap_session_t *session)
{
    if (!bound)
        bound = mpi_bind(&mpi, session->setting(session, "FERRULE_BOOTSTRAP_MPI_LIBRARY"), ferrule);
    if (!bound)
        return UCS_ERR_UNSUPPORTED;
    if (says(mpi.finalized))
        return fail(UCS_ERR_UNSUPPORTED, "MPI has been finalised, and cannot start again");
    if (says(mpi.initialized))
        return UCS_OK;
    /* MPICH 5 aborts if it also sees an outer launcher's PMIx, unless told which to use. */
    if (getenv("PMIX_NAMESPACE") && fr_launcher_find().service == FR_SERVES_PMI)
        setenv("MPIR_CVAR_PMI_VERSION", "1", 0);
    int error = mpi.init_thread(NULL, NULL, MPI_ALL_THREADS, &(int){0});
    if (error != MPI_OK)
        return fail(UCS_ERR_IO_ERROR, "MPI_Init_thread failed with error %d", error);
    started_here = true;
    return UCS_OK;
}

/* MPI libraries and their dependencies install signal handlers that the program never asked for. */
static ucs_status_t start_keeping_signals(ferrule_bootstrap_session_t *session)
{
    static const char *const suspects[] = {"*/libmpi.so*", "*/libmpich.so*", "*/mca_*.so", NULL};
    fr_signals before;
    fr_signals_record(&before);
    ucs_status_t status = start(session);
    fr_signals_restore(&before, suspects);
    return status;
}

/* A communicator of its own keeps the job's calls apart from the program's. */
static ucs_status_t open_communicator(ferrule_bootstrap_session_t *session)
{
    mpi_handle comm = 0;
    int rank = 0, size = 0, error = mpi.comm_dup(mpi.world, &comm);
    if (error != MPI_OK)
        return check(error, "copy MPI_COMM_WORLD");
    mpi.comm_set_errhandler(comm, mpi.errors_return);
    mpi.comm_rank(comm, &rank);
    mpi.comm_size(comm, &size);
    session->rank = (unsigned)rank;
    session->ranks = (unsigned)size;
    session->state = (void *)comm;
    return UCS_OK;
}

static ucs_status_t join(ferrule_bootstrap_session_t *session)
{
    pthread_mutex_lock(&lock);
    ucs_status_t status = start_keeping_signals(session);
    if (status == UCS_OK)
        status = check_launcher();
    if (status == UCS_OK)
        status = open_communicator(session);
    jobs += status == UCS_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

/* After a failure, finalising could wait for ever; exiting without it has the launcher step in. */
static void leave(ferrule_bootstrap_session_t *session)
{
    pthread_mutex_lock(&lock);
    jobs--;
    if (session->status != UCS_OK) {
        started_here = false;
    } else if (!says(mpi.finalized)) {
        mpi.comm_free(&(mpi_handle){(mpi_handle)session->state});
        if (started_here && jobs == 0)
            mpi.finalize();
    }
    pthread_mutex_unlock(&lock);
}

static ucs_status_t finish(ferrule_bootstrap_session_t *session, int error, mpi_handle *request)
{
    for (int done = 0; error == MPI_OK;) {
        error = mpi.test(request, &done, mpi.status_ignore);
        if (done)
            break;
        session->idle(session);
    }
    return check(error, "bring the ranks together");
}

/* A call after MPI_Finalize would abort the process. */
static ucs_status_t fail_finalized(void)
{
    return fail(UCS_ERR_NOT_CONNECTED, "the program has finalised MPI, which this job uses");
}

static ucs_status_t allgather(ferrule_bootstrap_session_t *session, void *all, size_t length)
{
    if (says(mpi.finalized))
        return fail_finalized();
    if (length > INT_MAX)
        return fail(UCS_ERR_EXCEEDS_LIMIT, "MPI cannot gather %zu bytes from a rank", length);
    mpi_handle request = 0;
    int error = mpi.iallgather(mpi.in_place, (int)length, mpi.byte, all, (int)length, mpi.byte,
                               (mpi_handle)session->state, &request);
    return finish(session, error, &request);
}

static ucs_status_t barrier(ferrule_bootstrap_session_t *session)
{
    if (says(mpi.finalized))
        return fail_finalized();
    mpi_handle request = 0;
    return finish(session, mpi.ibarrier((mpi_handle)session->state, &request), &request);
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    static const ferrule_bootstrap_method_t method = {sizeof method, join, allgather, barrier,
                                                      leave};
    if (!ferrule)
        ferrule = host;
    return &method;
}
