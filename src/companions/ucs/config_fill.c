/* Filling a structure of options from the user's settings. */
#include "companions/ucs/config.h"

#include "base/settings/sources.h"
#include "companions/report.h"
#include "companions/ucs/config_option.h"
#include "companions/ucs/config_tables.h"
#include "companions/ucs/config_version.h"

#include <stdlib.h>
#include <string.h>

/* An assignment in a ucx.conf. */
typedef struct line {
    struct line *earlier;
    char *name, *text, *origin;
} line;

typedef struct {
    line *last_line;
    bool out_of_memory;
    const char *env_prefix;
    bool ignore_errors;
} filling;

/* A line that cannot be parsed is left for libucp to report, since it reads the same files. */
static void keep_line(const fr_assignment *assignment, void *arg)
{
    filling *fill = arg;
    if (assignment->problem)
        return;
    line *kept = malloc(sizeof *kept);
    if (kept) {
        fr_text text = fr_text_unquote(assignment->value);
        *kept = (line){fill->last_line, strndup(assignment->name.at, assignment->name.length),
                       strndup(text.at, text.length), strdup(assignment->origin)};
        fill->last_line = kept;
    }
    fill->out_of_memory |= !kept || !kept->name || !kept->text || !kept->origin;
}

static void free_lines(line *last)
{
    while (last) {
        line *earlier = last->earlier;
        free(last->name);
        free(last->text);
        free(last->origin);
        free(last);
        last = earlier;
    }
}

static ucs_status_t apply_name(const filling *fill, const fr_option *option, const char *name)
{
    const char *text = secure_getenv(name);
    if (text)
        return fr_option_assign(option, text, name, "the environment");
    for (const line *at = fill->last_line; at; at = at->earlier) {
        if (strcmp(at->name, name) == 0)
            return fr_option_assign(option, at->text, name, at->origin);
    }
    return UCS_OK;
}

static ucs_status_t apply_every_name(const fr_option *option, void *arg)
{
    const filling *fill = arg;
    for (const fr_prefix *prefix = option->prefixes; prefix; prefix = prefix->outer) {
        /* UCC nests tables with one prefix, and a bad value should be reported only once. */
        if (prefix->outer && strcmp(prefix->text, prefix->outer->text) == 0)
            continue;
        char name[FR_OPTION_NAME_SIZE];
        ucs_status_t status =
            apply_name(fill, option, fr_option_name(option, fill->env_prefix, prefix, name));
        if (status != UCS_OK && !fill->ignore_errors)
            return status;
    }
    return UCS_OK;
}

/* The last word of a prefix, as "UCC_" is of "OMPI_UCC_". */
static const char *last_word(const char *prefix)
{
    size_t length = strlen(prefix);
    const char *underscore = length > 1 ? memrchr(prefix, '_', length - 1) : NULL;
    return underscore ? underscore + 1 : prefix;
}

/* Settings under the program's own prefix override those for every user of the library. */
static ucs_status_t apply_settings(void *options, const ucs_config_global_list_entry_t *entry,
                                   const char *env_prefix, filling *fill)
{
    fill->env_prefix = last_word(env_prefix);
    ucs_status_t status =
        fr_options_visit(options, entry->table, entry->prefix, apply_every_name, fill);
    if (status != UCS_OK || fill->env_prefix == env_prefix)
        return status;
    fill->env_prefix = env_prefix;
    return fr_options_visit(options, entry->table, entry->prefix, apply_every_name, fill);
}

ucs_status_t ucs_config_parser_fill_opts(void *options, ucs_config_global_list_entry_t *entry,
                                         const char *env_prefix, int ignore_errors)
{
    if (!fr_entry_is_supported(entry))
        return UCS_ERR_UNSUPPORTED;
    ucs_status_t status = fr_options_set_defaults(options, entry->table);
    if (status != UCS_OK)
        return status;

    filling fill = {.ignore_errors = ignore_errors};
    fr_sources_visit(NULL, NULL, keep_line, &fill);
    if (fill.out_of_memory)
        status = fr_report_failure(UCS_ERR_NO_MEMORY, "out of memory while reading ucx.conf");
    else
        status = apply_settings(options, entry, env_prefix ? env_prefix : "", &fill);
    free_lines(fill.last_line);
    if (status != UCS_OK)
        ucs_config_parser_release_opts(options, entry->table);
    return status;
}
