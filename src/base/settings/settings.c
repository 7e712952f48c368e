#include "base/settings/settings.h"

#include "base/log.h"
#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "base/settings/table.h"

#include <stdlib.h>
#include <string.h>

/* A warning that waits until the settings say where warnings go. */
typedef struct remark {
    struct remark *next;
    char *name; /* an unknown name, or else null and `problem` says what is wrong */
    const char *problem;
    char place[];
} remark;

/* What the sources have said so far. Only the last word on each setting gets parsed. */
typedef struct {
    char **texts;
    char *places[FR_MAX_SETTINGS];
    remark *remarks, **remarks_end;
    bool out_of_memory;
} gathering;

static size_t row_of(const fr_setting *setting)
{
    return (size_t)(setting - fr_setting_table);
}

static const char *text_of(const fr_settings *settings, size_t row)
{
    return settings->texts[row] ? settings->texts[row] : fr_setting_table[row].default_text;
}

/* Copies a value without its quotes. An empty one yields null, which stands for the default. The
 * exception is an empty list of devices, which is how UCX is told to use none. */
static bool copy_value(size_t row, fr_text value, char **text)
{
    value = fr_text_unquote(value);
    bool is_default = value.length == 0 && fr_setting_table[row].type != &fr_type_devices;
    *text = is_default ? NULL : strndup(value.at, value.length);
    return *text || is_default;
}

static ucs_status_t parse_row(fr_settings *settings, size_t row, const char *place)
{
    const fr_setting *setting = &fr_setting_table[row];
    const char *text = text_of(settings, row);
    if (fr_text_has_curly_quotes(fr_text_of(text)))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "invalid value '%.200s' for %s in %s: " FR_CURLY_QUOTES, text, setting->name,
                       place);
    if (setting->type->parse(text, (char *)settings + setting->offset))
        return UCS_OK;
    return fr_fail(UCS_ERR_INVALID_PARAM, "invalid value '%.200s' for %s in %s: expected %s", text,
                   setting->name, place, setting->type->allowed);
}

static ucs_status_t no_memory(void)
{
    return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for the settings");
}

static bool add_remark(gathering *gathered, const fr_assignment *assignment)
{
    size_t place_size = strlen(assignment->place) + 1;
    remark *added = calloc(1, sizeof *added + place_size + assignment->name.length + 1);
    if (!added)
        return false;
    memcpy(added->place, assignment->place, place_size);
    added->problem = assignment->problem;
    if (!added->problem)
        added->name =
            memcpy(added->place + place_size, assignment->name.at, assignment->name.length);
    *gathered->remarks_end = added;
    gathered->remarks_end = &added->next;
    return true;
}

static bool keep_value(gathering *gathered, size_t row, const fr_assignment *assignment)
{
    free(gathered->texts[row]);
    free(gathered->places[row]);
    gathered->places[row] = strdup(assignment->place);
    return copy_value(row, assignment->value, &gathered->texts[row]) && gathered->places[row];
}

static void gather(const fr_assignment *assignment, void *arg)
{
    gathering *gathered = arg;
    const fr_setting *setting = assignment->problem ? NULL : fr_setting_find(assignment->name);
    if (setting)
        gathered->out_of_memory |= !keep_value(gathered, row_of(setting), assignment);
    else if (assignment->problem || fr_name_classify(assignment->name) == FR_NAME_UNKNOWN)
        gathered->out_of_memory |= !add_remark(gathered, assignment);
}

static void release_gathering(gathering *gathered)
{
    for (size_t row = 0; row < fr_setting_count; row++)
        free(gathered->places[row]);
    for (remark *at = gathered->remarks, *next; at; at = next) {
        next = at->next;
        free(at);
    }
}

/* Goes on after an error, so that one run shows every malformed value. */
static bool parse_rows(fr_settings *settings, const gathering *gathered, size_t first, size_t end)
{
    bool valid = true;
    for (size_t row = first; row < end; row++)
        valid &= parse_row(settings, row, gathered->places[row]) == UCS_OK;
    return valid;
}

static ucs_status_t interpret(fr_settings *settings, const gathering *gathered)
{
    if (!parse_rows(settings, gathered, 0, FR_REPORTING_SETTINGS))
        return UCS_ERR_INVALID_PARAM;
    fr_log_configure(settings->log_level, settings->log_file);

    for (const remark *at = gathered->remarks; at; at = at->next) {
        if (at->problem)
            fr_warn_once("ignoring %s: %s", at->place, at->problem);
        else if (settings->warn_unused)
            fr_name_warn_unknown(fr_text_of(at->name), at->place);
    }
    return parse_rows(settings, gathered, FR_REPORTING_SETTINGS, fr_setting_count)
               ? UCS_OK
               : UCS_ERR_INVALID_PARAM;
}

ucs_status_t fr_settings_read(fr_settings *settings, const char *prefix, const char *filename)
{
    *settings = (fr_settings){0};
    gathering gathered = {.texts = settings->texts, .remarks_end = &gathered.remarks};
    fr_sources_visit(prefix, filename, gather, &gathered);

    ucs_status_t status = gathered.out_of_memory ? no_memory() : interpret(settings, &gathered);
    release_gathering(&gathered);
    if (status != UCS_OK)
        fr_settings_release(settings);
    return status;
}

enum {
    NAME_SIZE = 128
};

/* Supplies the "UCX_" that ucp_config_modify() leaves out. */
static fr_text full_name(const char *name, char buffer[NAME_SIZE])
{
    fr_text given = fr_text_unquote(fr_text_of(name));
    if (fr_name_key(given).length < given.length)
        return given;
    snprintf(buffer, NAME_SIZE, "UCX_%.*s", FR_TEXT_ARGS(given));
    return fr_text_of(buffer);
}

static ucs_status_t modify_row(fr_settings *settings, size_t row, const char *value)
{
    fr_settings changed = *settings;
    if (!copy_value(row, fr_text_of(value), &changed.texts[row]))
        return no_memory();
    ucs_status_t status = parse_row(&changed, row, "ucp_config_modify");
    if (status != UCS_OK) {
        free(changed.texts[row]);
        return status;
    }

    free(settings->texts[row]);
    *settings = changed;
    if (row < FR_REPORTING_SETTINGS)
        fr_log_configure(settings->log_level, settings->log_file);
    return UCS_OK;
}

ucs_status_t fr_settings_modify(fr_settings *settings, const char *name, const char *value)
{
    char buffer[NAME_SIZE];
    fr_text full = full_name(name, buffer);
    const fr_setting *setting = fr_setting_find(full);
    if (setting)
        return modify_row(settings, row_of(setting), value);
    if (fr_name_classify(full) == FR_NAME_IGNORED)
        return UCS_OK;
    if (settings->warn_unused)
        fr_name_warn_unknown(full, "ucp_config_modify");
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t fr_settings_copy(fr_settings *copy, const fr_settings *settings)
{
    *copy = *settings;
    memset((void *)copy->texts, 0, sizeof copy->texts);
    for (size_t row = 0; row < fr_setting_count; row++) {
        if (!settings->texts[row])
            continue;
        copy->texts[row] = strdup(settings->texts[row]);
        if (!copy->texts[row]) {
            fr_settings_release(copy);
            return no_memory();
        }
        /* The text is known to be valid; parsing it again points string fields at the copy. */
        parse_row(copy, row, "a copy");
    }
    return UCS_OK;
}

void fr_settings_release(fr_settings *settings)
{
    for (size_t row = 0; row < fr_setting_count; row++)
        free(settings->texts[row]);
    *settings = (fr_settings){0};
}

const char *fr_settings_text(const fr_settings *settings, const char *name)
{
    char buffer[NAME_SIZE];
    const fr_setting *setting = fr_setting_find(full_name(name, buffer));
    return setting ? text_of(settings, row_of(setting)) : "";
}
