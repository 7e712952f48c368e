#include "companions/ucs/config_tables.h"

#include "companions/report.h"
#include "companions/ucs/config_option.h"
#include "companions/ucs/config_text.h"
#include "companions/ucs/config_version.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Releases the values of the fields that come before `end`, or of all if it is null. */
static void release_until(char *options, const ucs_config_field_t *fields,
                          const ucs_config_field_t *end)
{
    for (const ucs_config_field_t *field = fields; field->name && field != end; field++) {
        if (!fr_field_is_alias(field))
            field->parser.release(options + field->offset, field->parser.arg);
    }
}

void ucs_config_release_table(void *value, const void *arg)
{
    if (fr_fields_are_supported(arg))
        release_until(value, arg, NULL);
}

void ucs_config_parser_release_opts(void *options, ucs_config_field_t *fields)
{
    ucs_config_release_table(options, fields);
}

static bool set_default(void *value, const ucs_config_field_t *field)
{
    const ucs_config_parser_t *type = &field->parser;
    if (fr_field_is_table(field) && fr_options_set_defaults(value, type->arg) != UCS_OK)
        return false;
    if (type->read(field->dfl_value, value, type->arg))
        return true;

    fr_report(UCS_LOG_LEVEL_ERROR, "cannot give %s its default, '%s'", field->name,
              field->dfl_value);
    if (fr_field_is_table(field))
        type->release(value, type->arg);
    return false;
}

ucs_status_t fr_options_set_defaults(void *options, const ucs_config_field_t *fields)
{
    /* One of UCC's plug-ins may nest a table from a library that was built separately. */
    if (!fr_fields_are_supported(fields))
        return UCS_ERR_UNSUPPORTED;
    for (const ucs_config_field_t *field = fields; field->name; field++) {
        if (!fr_field_is_alias(field) && !set_default((char *)options + field->offset, field)) {
            release_until(options, fields, field);
            return UCS_ERR_INVALID_PARAM;
        }
    }
    return UCS_OK;
}

ucs_status_t ucs_config_clone_table(const void *value, void *copy, const void *arg)
{
    if (!fr_fields_are_supported(arg))
        return UCS_ERR_UNSUPPORTED;
    for (const ucs_config_field_t *field = arg; field->name; field++) {
        if (fr_field_is_alias(field))
            continue;
        ucs_status_t status = field->parser.clone((const char *)value + field->offset,
                                                  (char *)copy + field->offset, field->parser.arg);
        if (status != UCS_OK) {
            release_until(copy, arg, field);
            return status;
        }
    }
    return UCS_OK;
}

typedef struct {
    const char *pattern, *text;
    bool matched;
} change;

static ucs_status_t change_if_matching(const fr_option *option, void *arg)
{
    change *wanted = arg;
    for (const fr_prefix *prefix = option->prefixes; prefix; prefix = prefix->outer) {
        char name[FR_OPTION_NAME_SIZE];
        if (fnmatch(wanted->pattern, fr_option_name(option, "", prefix, name), 0) == 0) {
            wanted->matched = true;
            return fr_option_assign(option, wanted->text, name, "the program or its own file");
        }
    }
    return UCS_OK;
}

static ucs_status_t set_matching(void *options, const ucs_config_field_t *fields,
                                 const char *table_prefix, const char *pattern, const char *text)
{
    change wanted = {pattern, text, false};
    ucs_status_t status =
        fr_options_visit(options, fields, table_prefix, change_if_matching, &wanted);
    return wanted.matched ? status : UCS_ERR_NO_ELEM;
}

ucs_status_t ucs_config_parser_set_value(void *options, ucs_config_field_t *fields,
                                         const char *table_prefix, const char *pattern,
                                         const char *text)
{
    if (!fr_fields_are_supported(fields))
        return UCS_ERR_UNSUPPORTED;
    return set_matching(options, fields, table_prefix, pattern, text);
}

static bool apply_assignment(void *options, const ucs_config_field_t *fields, fr_text assignment)
{
    char *text = strndup(assignment.at, assignment.length);
    char *name = strsep(&text, "=");
    bool applied = text && set_matching(options, fields, NULL, name, text) == UCS_OK;
    free(name);
    return applied;
}

int ucs_config_sscanf_table(const char *text, void *value, const void *arg)
{
    for (fr_text list = fr_text_of(text), item; fr_value_next_item(&list, ';', &item);) {
        if (!apply_assignment(value, arg, item))
            return false;
    }
    return true;
}

void ucs_config_help_table(char *text, size_t size, const void *arg)
{
    fr_value_print(text, size, "a list, with semicolons, of NAME=value");
}
