/*
 * A launcher sets its variables for its children, and lacks them itself. So the innermost is the
 * one whose variables the fewest of this process's ancestors share.
 */
#include "base/launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

enum {
    RANK,
    SIZE,
    MARK,
    VARIABLES,
    MOST_ANCESTORS = 64,
    ABSENT = INT_MAX,
};

typedef struct {
    const char *variables[VARIABLES]; /* it sets all that are not null */
    fr_launcher_service service;
    bool is_open_mpi;
} kind;

/*
 * The order breaks ties between equal distances. MPICH's launcher comes before Open MPI's because
 * it carries the whole environment, an outer launcher's too, to hosts where no ancestor has it.
 */
static const kind kinds[] = {
    {{"RANK", "WORLD_SIZE"}, FR_SERVES_NOTHING, false},
    {{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"}, FR_SERVES_PMI, false},
    {{"PMI_ID", NULL, "MPI_LOCALNRANKS"}, FR_SERVES_PMI, false},
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"}, FR_SERVES_PMIX, true},
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, FR_SERVES_NOTHING, true},
    {{"PMIX_RANK", NULL, "PMIX_NAMESPACE"}, FR_SERVES_PMIX, false},
    {{"PMI_RANK", "PMI_SIZE"}, FR_SERVES_PMI, false},
    {{"PMI_RANK"}, FR_SERVES_PMI, false},
    {{NULL, NULL, "PMI_FD"}, FR_SERVES_PMI, false},
    {{NULL, NULL, "PMI_PORT"}, FR_SERVES_PMI, false},
    /* SLURM_NTASKS is also set for a batch script, which is a single process. */
    {{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}, FR_SERVES_NOTHING, false},
};

#define KINDS fr_count_of(kinds)
#define SLURM (KINDS - 1)

/* Negative if the variable is missing or holds no count. */
static int number_in(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    char *end;
    long number = text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= INT_MAX && end != text && !*end ? (int)number : -1;
}

static bool is_present(const kind *launcher)
{
    for (int i = 0; i < VARIABLES; i++) {
        const char *name = launcher->variables[i];
        if (name && (i == MARK ? !getenv(name) : number_in(name) < 0))
            return false;
    }
    return true;
}

static FILE *open_file_of(const char *process, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/%s", process, name);
    return fopen(path, "re");
}

/* Replaces a name in /proc with that of the parent. */
static bool move_to_parent(char process[16])
{
    FILE *status = open_file_of(process, "status");
    bool found = false;
    for (char line[128]; status && !found && fgets(line, sizeof line, status);)
        found = sscanf(line, "PPid: %15s", process) == 1;
    if (status)
        fclose(status);
    return found;
}

static bool is_own_assignment(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    if (strncmp(assignment, name, length) != 0 || assignment[length] != '=')
        return false;
    const char *own = getenv(name);
    return own && strcmp(assignment + length + 1, own) == 0;
}

/* Notes which variables the process started with, at the values that they have here. */
static void compare_environment(const char *process, bool shared[KINDS][VARIABLES])
{
    FILE *file = open_file_of(process, "environ");
    if (!file)
        return;
    char *assignment = NULL;
    for (size_t room = 0; getdelim(&assignment, &room, '\0', file) > 0;) {
        for (size_t k = 0; k < KINDS; k++) {
            for (int i = 0; i < VARIABLES; i++) {
                const char *name = kinds[k].variables[i];
                shared[k][i] |= !name || is_own_assignment(assignment, name);
            }
        }
    }
    free(assignment);
    fclose(file);
}

/* A launcher's distance is the number of ancestors in a row that have its variables too. */
static void measure_distances(int distances[KINDS])
{
    bool any = false;
    for (size_t k = 0; k < KINDS; k++) {
        distances[k] = is_present(&kinds[k]) ? 0 : ABSENT;
        any |= distances[k] == 0;
    }
    char process[16] = "self";
    for (int step = 0; any && step < MOST_ANCESTORS && move_to_parent(process); step++) {
        bool shared[KINDS][VARIABLES] = {{false}};
        compare_environment(process, shared);
        any = false;
        for (size_t k = 0; k < KINDS; k++) {
            if (distances[k] == step && shared[k][RANK] && shared[k][SIZE] && shared[k][MARK]) {
                distances[k]++;
                any = true;
            }
        }
    }
}

/* A rank's script may copy its rank and size to RANK and WORLD_SIZE, which starts no new job. */
static bool restates(const fr_launcher *inner, const kind *outer)
{
    int rank = number_in(outer->variables[RANK]), size = number_in(outer->variables[SIZE]);
    return !getenv("TORCHELASTIC_RUN_ID") && (rank < 0 || rank == inner->rank) &&
           (size < 0 || size == inner->size);
}

static void name_job(fr_launcher *found, bool is_slurm_step)
{
    const char *job = getenv("SLURM_JOB_ID"), *step = getenv("SLURM_STEP_ID");
    if (is_slurm_step && job && step)
        snprintf(found->job, sizeof found->job, "%s.%s", job, step);
    else if (found->service == FR_SERVES_PMIX && (job = getenv("PMIX_NAMESPACE")))
        snprintf(found->job, sizeof found->job, "%s", job);
}

fr_launcher fr_launcher_find(void)
{
    int distances[KINDS], nearest = ABSENT, servers_distance = ABSENT;
    measure_distances(distances);
    const kind *server = NULL;
    for (size_t k = 0; k < KINDS; k++) {
        nearest = distances[k] < nearest ? distances[k] : nearest;
        if (kinds[k].service != FR_SERVES_NOTHING && distances[k] < servers_distance) {
            server = &kinds[k];
            servers_distance = distances[k];
        }
    }

    fr_launcher found = {.rank = -1, .size = -1};
    for (size_t k = 0; nearest != ABSENT && found.size < 0 && k < KINDS; k++) {
        if (distances[k] == nearest && kinds[k].variables[SIZE]) {
            found.rank = number_in(kinds[k].variables[RANK]);
            found.size = number_in(kinds[k].variables[SIZE]);
            found.is_open_mpi = kinds[k].is_open_mpi;
        }
    }
    if (server && (servers_distance == nearest || restates(&found, server))) {
        found.service = server->service;
        found.is_open_mpi = server->is_open_mpi;
    }
    name_job(&found, nearest != ABSENT && distances[SLURM] == nearest);
    return found;
}
