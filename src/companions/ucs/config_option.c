#include "companions/ucs/config_option.h"

#include "companions/report.h"

#include <stdlib.h>
#include <string.h>

static ucs_status_t visit_table(char *options, const ucs_config_field_t *fields,
                                const fr_prefix *prefixes, fr_option_visitor *visit, void *arg)
{
    static const fr_prefix none = {"", NULL};
    ucs_status_t status = UCS_OK;
    for (const ucs_config_field_t *field = fields; field->name && status == UCS_OK; field++) {
        char *value = options + field->offset;
        if (fr_field_is_table(field)) {
            const fr_prefix inner = {field->name, prefixes};
            status = visit_table(value, field->parser.arg, &inner, visit, arg);
        } else {
            status = visit(&(fr_option){field, value, prefixes ? prefixes : &none}, arg);
        }
    }
    return status;
}

ucs_status_t fr_options_visit(void *options, const ucs_config_field_t *fields,
                              const char *table_prefix, fr_option_visitor *visit, void *arg)
{
    const fr_prefix outermost = {table_prefix, NULL};
    return visit_table(options, fields, table_prefix ? &outermost : NULL, visit, arg);
}

const char *fr_option_name(const fr_option *option, const char *env_prefix, const fr_prefix *prefix,
                           char name[FR_OPTION_NAME_SIZE])
{
    snprintf(name, FR_OPTION_NAME_SIZE, "%s%s%s", env_prefix, prefix->text, option->field->name);
    return name;
}

/* A writer does not say how much room it wanted, so a full buffer is taken to have been short. */
char *fr_option_text(const fr_option *option)
{
    const ucs_config_parser_t *type = &option->field->parser;
    for (size_t size = 1024;; size *= 2) {
        char *text = calloc(size, 1);
        bool written = text && type->write(text, size, option->value, type->arg);
        if (written && strnlen(text, size) < size - 1)
            return text;
        free(text);
        if (!written) {
            fr_report(UCS_LOG_LEVEL_ERROR, "cannot write the value of %s", option->field->name);
            return NULL;
        }
    }
}

/*
 * A table does not give a value's size, and some of UCC's values point into themselves. So a value
 * can only be read in place, and only be saved as text.
 */
ucs_status_t fr_option_assign(const fr_option *option, const char *text, const char *name,
                              const char *origin)
{
    const ucs_config_field_t *field = option->field;
    const ucs_config_parser_t *type = &field->parser;
    char *saved = fr_option_text(option);
    if (!saved)
        return UCS_ERR_NO_MEMORY;

    type->release(option->value, type->arg);
    bool valid = type->read(text, option->value, type->arg);
    if (!valid) {
        char syntax[FR_OPTION_SYNTAX_SIZE] = "";
        type->help(syntax, sizeof syntax - 1, type->arg);
        fr_report(UCS_LOG_LEVEL_ERROR, "%s='%s' in %s is invalid; expected %.*s", name, text,
                  origin, (int)strcspn(syntax, "\n"), syntax);
        if (!type->read(saved, option->value, type->arg) && !fr_field_is_alias(field))
            type->read(field->dfl_value, option->value, type->arg);
    }
    free(saved);
    return valid ? UCS_OK : UCS_ERR_INVALID_PARAM;
}
