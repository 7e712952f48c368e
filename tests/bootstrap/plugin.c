/*
 * A bootstrap plug-in, for ranks that share their working folder: each writes a file, and reads the
 * others'. PLUGIN_RANK and PLUGIN_RANKS place it, and PLUGIN_FAULT makes it misbehave.
 */
#include <ferrule/bootstrap_plugin.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

FERRULE_MODULE_STAMP(INTERFACE);

static const ferrule_host_t *ferrule;

static bool has_fault(const char *name)
{
    const char *fault = getenv("PLUGIN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static unsigned number(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (unsigned)strtoul(text, NULL, 10) : 0;
}

static ucs_status_t join(ferrule_bootstrap_session_t *session)
{
    if (has_fault("join")) {
        ferrule->log(UCS_LOG_LEVEL_ERROR, "no job named '%s' within %d s",
                     session->setting(session, "FERRULE_BOOTSTRAP_JOB"),
                     (int)(session->timeout / 1000000000));
        return UCS_ERR_NO_ELEM;
    }
    session->rank = number("PLUGIN_RANK");
    session->ranks = number("PLUGIN_RANKS");
    session->state = calloc(1, sizeof(unsigned));
    return session->state ? UCS_OK : UCS_ERR_NO_MEMORY;
}

static ucs_status_t allgather(ferrule_bootstrap_session_t *session, void *all, size_t length)
{
    unsigned round = ++*(unsigned *)session->state;
    char draft[32], name[32];
    snprintf(draft, sizeof draft, "draft-%u", session->rank);
    snprintf(name, sizeof name, "round-%u-%u", round, session->rank);
    FILE *file = has_fault("allgather") ? NULL : fopen(draft, "we");
    if (!file)
        return UCS_ERR_IO_ERROR;
    size_t count = fwrite((char *)all + session->rank * length, length, 1, file);
    if (fclose(file) != 0 || count != 1 || rename(draft, name) != 0)
        return UCS_ERR_IO_ERROR;

    for (unsigned rank = 0; rank < session->ranks && count == 1; rank++) {
        snprintf(name, sizeof name, "round-%u-%u", round, rank);
        while (!(file = fopen(name, "re")))
            session->idle(session);
        count = fread((char *)all + rank * length, length, 1, file);
        fclose(file);
    }
    return count == 1 ? UCS_OK : UCS_ERR_IO_ERROR;
}

static void leave(ferrule_bootstrap_session_t *session)
{
    printf("the plug-in leaves %s\n", session->status == UCS_OK ? "in order" : "after a failure");
    free(session->state);
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    /* Longer than Ferrule's own, as the table of a plug-in built for a later release would be. */
    static struct {
        ferrule_bootstrap_method_t method;
        void *addition;
    } table = {.method = {sizeof table, join, allgather, NULL, leave}};
    ferrule = host;
    if (has_fault("table"))
        table.method.allgather = NULL;
    return &table;
}
