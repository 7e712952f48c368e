#include "base/settings/settings.h"

#include "base/log.h"
#include "base/settings/names.h"
#include "base/settings/sources.h"
#include "base/settings/table.h"

#include <stdlib.h>
#include <string.h>

/* A warning, deferred until the log's own settings have been parsed. */
typedef struct warning {
    struct warning *next;
    char *name; /* an unknown name, or else null and `problem` says what is wrong */
    const char *problem;
    char origin[];
} warning;

/* The values as text. Only the last assignment to each setting gets parsed. */
typedef struct {
    char **texts;
    char *origins[FR_MAX_SETTINGS];
    warning *warnings, **warnings_end;
    bool out_of_memory;
} raw_settings;

static size_t row_of(const fr_setting *setting)
{
    return (size_t)(setting - fr_setting_table);
}

static const char *text_of(const fr_settings *settings, size_t row)
{
    return settings->texts[row] ? settings->texts[row] : fr_setting_table[row].default_text;
}

/* Unquotes and copies. Empty gives null, the default; but for devices it means none. */
static bool copy_value(size_t row, fr_text value, char **text)
{
    value = fr_text_unquote(value);
    bool is_default = value.length == 0 && fr_setting_table[row].type != &fr_type_devices;
    *text = is_default ? NULL : strndup(value.at, value.length);
    return *text || is_default;
}

static ucs_status_t parse_row(fr_settings *settings, size_t row, const char *origin)
{
    const fr_setting *setting = &fr_setting_table[row];
    const char *text = text_of(settings, row);
    if (fr_text_has_curly_quotes(fr_text_of(text)))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "invalid value '%.200s' for %s in %s: " FR_CURLY_QUOTES, text, setting->name,
                       origin);
    if (setting->type->parse(text, (char *)settings + setting->offset))
        return UCS_OK;
    return fr_fail(UCS_ERR_INVALID_PARAM, "invalid value '%.200s' for %s in %s: expected %s", text,
                   setting->name, origin, setting->type->allowed);
}

static ucs_status_t no_memory(void)
{
    return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for the settings");
}

static bool defer_warning(raw_settings *raw, const fr_assignment *assignment)
{
    size_t origin_size = strlen(assignment->origin) + 1;
    warning *added = calloc(1, sizeof *added + origin_size + assignment->name.length + 1);
    if (!added)
        return false;
    memcpy(added->origin, assignment->origin, origin_size);
    added->problem = assignment->problem;
    if (!added->problem)
        added->name =
            memcpy(added->origin + origin_size, assignment->name.at, assignment->name.length);
    *raw->warnings_end = added;
    raw->warnings_end = &added->next;
    return true;
}

static bool keep_value(raw_settings *raw, size_t row, const fr_assignment *assignment)
{
    free(raw->texts[row]);
    free(raw->origins[row]);
    raw->origins[row] = strdup(assignment->origin);
    return copy_value(row, assignment->value, &raw->texts[row]) && raw->origins[row];
}

static void collect(const fr_assignment *assignment, void *arg)
{
    raw_settings *raw = arg;
    const fr_setting *setting = assignment->problem ? NULL : fr_setting_find(assignment->name);
    if (setting)
        raw->out_of_memory |= !keep_value(raw, row_of(setting), assignment);
    else if (assignment->problem || fr_name_classify(assignment->name) == FR_NAME_UNKNOWN)
        raw->out_of_memory |= !defer_warning(raw, assignment);
}

static void release_raw(raw_settings *raw)
{
    for (size_t row = 0; row < fr_setting_count; row++)
        free(raw->origins[row]);
    for (warning *at = raw->warnings, *next; at; at = next) {
        next = at->next;
        free(at);
    }
}

/* Goes on after an error, so that one run shows every malformed value. */
static bool parse_rows(fr_settings *settings, const raw_settings *raw, size_t first, size_t end)
{
    bool valid = true;
    for (size_t row = first; row < end; row++)
        valid &= parse_row(settings, row, raw->origins[row]) == UCS_OK;
    return valid;
}

static ucs_status_t interpret(fr_settings *settings, const raw_settings *raw)
{
    if (!parse_rows(settings, raw, 0, FR_REPORTING_SETTINGS))
        return UCS_ERR_INVALID_PARAM;
    fr_log_configure(settings->log_level, settings->log_file);

    for (const warning *at = raw->warnings; at; at = at->next) {
        if (at->problem)
            fr_warn_once("ignoring %s: %s", at->origin, at->problem);
        else if (settings->warn_unused)
            fr_name_warn_unknown(fr_text_of(at->name), at->origin);
    }
    return parse_rows(settings, raw, FR_REPORTING_SETTINGS, fr_setting_count)
               ? UCS_OK
               : UCS_ERR_INVALID_PARAM;
}

ucs_status_t fr_settings_read(fr_settings *settings, const char *prefix, const char *filename)
{
    *settings = (fr_settings){0};
    raw_settings raw = {.texts = settings->texts, .warnings_end = &raw.warnings};
    fr_sources_visit(prefix, filename, collect, &raw);

    ucs_status_t status = raw.out_of_memory ? no_memory() : interpret(settings, &raw);
    release_raw(&raw);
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
