/*
 * What `ferrule run` tells Open MPI and its launcher. It speaks through the environment, which
 * reaches an mpiexec inside a script too, and which mpiexec's own options override. It makes the
 * UCX layers eligible and never demands one, since Open MPI stops if what is demanded cannot be
 * had.
 */
#include "mca.h"
#include "run.h"
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * The environment outranks every parameter file, and only a rank can tell which files it will read.
 * So the `ferrule run` that starts a rank decides afresh, and knows an outer one's values by these
 * spellings. Open MPI lets a list exclude a component that does not exist.
 */
static const char lifted_mark[] = "ucx_allowed_by_ferrule";
static const char last_resort[] = "+1";

static void forget_outer_run(void)
{
    static const char *const variables[] = {"OMPI_MCA_pml", "OMPI_MCA_osc",
                                            "OMPI_MCA_osc_ucx_priority"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        if (value && (strstr(value, lifted_mark) || strcmp(value, last_resort) == 0))
            unsetenv(variables[i]);
    }
}

static bool user_has_set(const char *site, const char *name)
{
    char *value = mca_users_value(site, name);
    bool is_set = value != NULL;
    free(value);
    return is_set;
}

static bool set_parameter(const char *name, const char *value)
{
    char *variable = text_format("OMPI_MCA_%s", name);
    bool done = setenv(variable, value, 1) == 0;
    free(variable);
    return done;
}

/* A default, left out if the user has set the parameter under either of its names. */
static bool offer(const char *site, const char *name, const char *synonym, const char *value)
{
    return user_has_set(site, name) || (synonym && user_has_set(site, synonym)) ||
           set_parameter(name, value);
}

/* If the site's file excludes ucx from a framework, as Debian's does: that list without it. */
static char *lifted_exclusion(const char *site, const char *framework)
{
    char *excluded = user_has_set(site, framework) ? NULL : mca_sites_value(site, framework);
    char *others = text_format("^%s", lifted_mark);
    bool has_ucx = false;
    char *rest = excluded && excluded[0] == '^' ? excluded : NULL;
    for (char *name; (name = strsep(&rest, "^, "));) {
        if (strcmp(name, "ucx") == 0)
            has_ucx = true;
        else if (*name)
            text_append(&others, ",", name);
    }
    free(excluded);
    if (has_ucx)
        return others;
    free(others);
    return NULL;
}

static bool admit_messages(const char *site)
{
    /* The fault-tolerant mode chooses the one layer that supports it, in a file of its own. */
    char *list = user_has_set(site, "mpi_ft_enable") ? NULL : lifted_exclusion(site, "pml");
    bool done = !list || set_parameter("pml", list);
    free(list);
    /* Otherwise the layer accepts only InfiniBand and GPU transports. */
    return done && offer(site, "pml_ucx_tls", "opal_common_ucx_tls", "any") &&
           offer(site, "pml_ucx_devices", "opal_common_ucx_devices", "any");
}

/*
 * Sites exclude this layer for its faults: in Open MPI 4 it loses regions of dynamic windows. So it
 * gets only the windows that no other layer can provide, such as those between hosts over TCP.
 */
static bool admit_windows(const char *site)
{
    char *list = lifted_exclusion(site, "osc");
    bool done =
        !list || (set_parameter("osc", list) && offer(site, "osc_ucx_priority", NULL, last_resort));
    free(list);
    return done;
}

/* The functions are MPI_Comm_create_from_group and its twin for intercommunicators, in any
 * language. */
static bool creates_from_groups(const char *word)
{
    char *path = path_find(word, getenv("PATH"));
    if (!path)
        path = path_find(word, ".");
    bool does = path && imports_mention(path, "omm_create_from_group") &&
                imports_mention(path, ".so.40"); /* as in the names of Open MPI's libraries */
    free(path);
    return does;
}

/*
 * The UCX layer stops a program that makes communicators in the way of MPI's sessions. All ranks
 * must take the same layer, so one such program on the command line decides for the whole job.
 */
static bool spare_sessions(const char *site, char **command)
{
    if (user_has_set(site, "pml") || user_has_set(site, "pml_ucx_priority"))
        return true;
    for (char **word = command; *word; word++) {
        if (creates_from_groups(*word)) {
            fprintf(stderr,
                    "ferrule run: %s creates communicators from groups, which Open MPI's UCX layer "
                    "cannot do, so its messages will not use Ferrule\n",
                    *word);
            return set_parameter("pml_ucx_priority", "1");
        }
    }
    return true;
}

/* The user's own agent, without the one that an enclosing `ferrule run` put before it. */
static const char *users_agent(const char *agent)
{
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

/*
 * Open MPI keeps LD_PRELOAD from other hosts, and its list of variables to export cannot be used
 * together with -x. But it will start every rank through an agent, which can be `ferrule run`.
 * `in_files` is the agent that the parameter files name, or null; this frees it.
 */
static bool set_agent(const substitution *plan, const char *variable, char *in_files)
{
    const char *given = getenv(variable);
    const char *inner = users_agent(given ? given : in_files ? in_files : "");
    char *agent = text_format("%s/bin/ferrule run %s--%s%s", plan->prefix,
                              plan->ucp_only ? "--ucp-only " : "", *inner ? " " : "", inner);
    bool done = setenv(variable, agent, 1) == 0;
    free(agent);
    free(in_files);
    return done;
}

/* The first variable is Open MPI 4's, and the second Open MPI 5's. */
static bool set_agents(const substitution *plan, const char *site)
{
    char *users = mca_users_value(site, "orte_fork_agent");
    return set_agent(plan, "OMPI_MCA_orte_fork_agent",
                     users ? users : mca_sites_value(site, "orte_fork_agent")) &&
           set_agent(plan, "PRTE_MCA_odls_base_exec_agent",
                     mca_launchers_value(site, "odls_base_exec_agent"));
}

bool open_mpi_prepare_environment(const substitution *plan, char **command)
{
    forget_outer_run();
    char *site = mca_site_folder(command[0]);
    bool done = spare_sessions(site, command) && admit_messages(site) && admit_windows(site) &&
                set_agents(plan, site);
    free(site);
    return done;
}

/* The launcher finds the program, but gives its agent only the name that was typed. */
char *open_mpi_find_program(const char *name)
{
    if (!getenv("OMPI_COMM_WORLD_RANK"))
        return NULL;
    const char *searches[] = {getenv("OMPI_exec_path"), getenv("PATH"), "."};
    char *path = NULL;
    for (size_t i = 0; !path && i < sizeof searches / sizeof *searches; i++)
        path = path_find(name, searches[i]);
    return path;
}
