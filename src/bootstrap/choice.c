/* Choosing the bootstrap method that suits the settings and the launcher, and loading it. */
#include <dlfcn.h>
#include <string.h>

#include "base/launcher.h"
#include "base/log.h"
#include "base/module.h"
#include "base/module_stamps.h"
#include "base/settings/text.h"
#include "bootstrap/tcp.h"

/* These two functions are the same in every MPI's binary interface, and may be called any time. */
static bool mpi_says(const char *question)
{
    int (*ask)(int *) = dlsym(RTLD_DEFAULT, question);
    if (!ask)
        dlerror(); /* leave the program no stale error */
    int answer = 0;
    return ask && ask(&answer) == 0 && answer;
}

static const char *detect(const fr_settings *settings)
{
    if (settings->bootstrap_root[0] || settings->bootstrap_rank != FR_AUTO ||
        settings->bootstrap_size != FR_AUTO)
        return "tcp";
    if (mpi_says("MPI_Initialized") && !mpi_says("MPI_Finalized"))
        return "mpi";
    fr_launcher launcher = fr_launcher_find();
    if (launcher.service != FR_SERVES_NOTHING)
        return launcher.service == FR_SERVES_PMIX ? "pmix" : "mpi";

    /* TCP will ask for the root's address, which is better than many jobs of one. */
    return launcher.size > 1 ? "tcp" : "single";
}

static ucs_status_t join_alone(ferrule_bootstrap_session_t *session)
{
    session->ranks = 1;
    return UCS_OK;
}

static ucs_status_t gather_alone(ferrule_bootstrap_session_t *session, void *all, size_t length)
{
    (void)session, (void)all, (void)length;
    return UCS_OK;
}

static const ferrule_bootstrap_method_t single = {
    .size = sizeof single, .join = join_alone, .allgather = gather_alone};

static const char *name_of(const fr_settings *settings)
{
    static const char *const names[] = {"single", "tcp", "pmix", "mpi"};
    const char *wanted = settings->bootstrap;
    for (size_t i = 0; i < fr_count_of(names); i++) {
        if (fr_text_is(fr_text_of(wanted), names[i]))
            return names[i];
    }
    return strchr(wanted, '/') ? wanted : detect(settings);
}

static const ferrule_bootstrap_method_t *find(const fr_settings *settings, const char *name,
                                              char reason[FR_REASON_SIZE])
{
    if (strcmp(name, "single") == 0)
        return &single;
    if (strcmp(name, "tcp") == 0)
        return &fr_tcp_bootstrap;
    if (strchr(name, '/'))
        return fr_module_open(name, FERRULE_BOOTSTRAP_INTERFACE, reason);
    return fr_module_load(name, settings->module_dir, FR_BOOTSTRAP_MODULE_INTERFACE, reason);
}

/* There is no falling back on another method: ranks that chose differently would never meet. */
ucs_status_t fr_job_choose_method(fr_job *job)
{
    char reason[FR_REASON_SIZE];
    const char *name = job->method_name = name_of(&job->settings);
    const ferrule_bootstrap_method_t *method = job->method = find(&job->settings, name, reason);
    if (!method)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "bootstrap: cannot use the method %s: %s; FERRULE_BOOTSTRAP chooses another",
                       name, reason);
    /* A plug-in's table from a later release may go on past `leave`, but never ends before it. */
    if (method->size < offsetof(ferrule_bootstrap_method_t, leave) + sizeof method->leave ||
        !method->join || !method->allgather)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "bootstrap: the table of %s lacks its size, join or allgather", name);
    return UCS_OK;
}
