/*
 * What `ferrule run` tells MPI libraries and their launchers. It speaks through the environment,
 * which reaches an mpiexec inside a script too, and which mpiexec's own options override.
 */
#include "run.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

/* A default, left out if the variable or its synonym is already set. */
typedef struct {
    const char *name, *synonym, *value;
} choice;

static const choice choices[] = {
    /* With a single pml named, Open MPI stops with an error rather than do without it. */
    {"OMPI_MCA_pml", NULL, "ucx"},
    /* Otherwise that pml accepts only InfiniBand and GPU transports. */
    {"OMPI_MCA_pml_ucx_tls", "OMPI_MCA_opal_common_ucx_tls", "any"},
    {"OMPI_MCA_pml_ucx_devices", "OMPI_MCA_opal_common_ucx_devices", "any"},
    /* Open MPI 4's UCX layer refuses shared windows, which sm then provides. */
    {"OMPI_MCA_osc", NULL, "ucx,sm"},
    /* OpenSHMEM's puts and gets, its atomics, and a heap that peers on the host can map. */
    {"OMPI_MCA_spml", NULL, "ucx"},
    {"OMPI_MCA_atomic", NULL, "ucx"},
    {"OMPI_MCA_sshmem", NULL, "ucx"},
    /* The weakest of MPICH's spellings, so MPIR_CVAR_CH4_NETMOD wins wherever it is set. */
    {"MPICH_CH4_NETMOD", NULL, "ucx"},
};

/*
 * Open MPI keeps LD_PRELOAD from other hosts, and its list of variables to export cannot be used
 * together with -x. But it will start every rank through an agent, which can be `ferrule run`.
 * MPICH's launcher and srun export the whole environment.
 */
static const char *const agent_variables[] = {
    "OMPI_MCA_orte_fork_agent",      /* Open MPI 4 */
    "PRTE_MCA_odls_base_exec_agent", /* Open MPI 5 */
};

static bool offer(const choice *entry)
{
    if (entry->synonym && getenv(entry->synonym))
        return true;
    return setenv(entry->name, entry->value, 0) == 0;
}

/* The user's own agent, without the one that an enclosing `ferrule run` put before it. */
static const char *users_agent(const char *variable)
{
    const char *agent = getenv(variable);
    if (!agent)
        return "";
    const char *ours = strstr(agent, "/bin/ferrule run ");
    if (!ours || memchr(agent, ' ', (size_t)(ours - agent)))
        return agent;

    for (const char *dashes = ours; (dashes = strstr(dashes + 1, " --"));) {
        const char *rest = dashes + strlen(" --");
        if (*rest == ' ' || *rest == '\0')
            return rest + strspn(rest, " ");
    }
    return agent;
}

static bool set_agent(const substitution *plan, const char *variable)
{
    const char *inner = users_agent(variable);
    char *agent = text_format("%s/bin/ferrule run %s--%s%s", plan->prefix,
                              plan->ucp_only ? "--ucp-only " : "", *inner ? " " : "", inner);
    bool done = setenv(variable, agent, 1) == 0;
    free(agent);
    return done;
}

bool mpi_prepare_environment(const substitution *plan)
{
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        if (!offer(&choices[i]))
            return false;
    }
    for (size_t i = 0; i < sizeof agent_variables / sizeof *agent_variables; i++) {
        if (!set_agent(plan, agent_variables[i]))
            return false;
    }
    return true;
}

/* Whether `word` is -envSUFFIX or -genvSUFFIX, with any number of dashes. */
static bool is_export_option(const char *word, const char *suffix)
{
    const char *name = word + strspn(word, "-");
    if (name == word)
        return false;
    name += *name == 'g';
    return text_starts_with(name, "env") && strcmp(name + strlen("env"), suffix) == 0;
}

/* Amends the option at `word`, which has at least one word after it. */
static void amend_export(const substitution *plan, char **word)
{
    static const char needed[] = "LD_PRELOAD,MPICH_CH4_NETMOD";
    bool sets_variable = is_export_option(word[0], "");

    if (sets_variable && strcmp(word[1], "LD_PRELOAD") == 0 && word[2]) {
        word[2] = preload_list(plan, word[2]);
    } else if (sets_variable && text_starts_with(word[1], "LD_PRELOAD=")) {
        char *list = preload_list(plan, word[1] + strlen("LD_PRELOAD="));
        word[1] = text_format("LD_PRELOAD=%s", list);
        free(list);
    } else if (is_export_option(word[0], "list")) {
        word[1] = text_format("%s,%s", word[1], needed);
    } else if (is_export_option(word[0], "none")) {
        int stem = (int)(strlen(word[0]) - strlen("none"));
        word[0] = text_format("%.*slist=%s", stem, word[0], needed);
    }
}

/* MPICH's launcher has no agent, and its options can replace LD_PRELOAD or hold it back. */
void mpi_prepare_command(const substitution *plan, char **command)
{
    const char *program = basename(command[0]);
    if (!text_starts_with(program, "mpiexec") && !text_starts_with(program, "mpirun"))
        return;
    for (char **word = command + 1; word[0] && word[1]; word++)
        amend_export(plan, word);
}
