/*
 * The options of a table, with those of the tables nested in it.
 *
 * An option has a name for each table around it: that table's prefix, and then the field's name.
 * So UCC_LOG_LEVEL reaches every component of UCC, and UCC_TL_UCP_LOG_LEVEL overrides it for one.
 */
#ifndef FR_COMPANIONS_UCS_CONFIG_OPTION_H
#define FR_COMPANIONS_UCS_CONFIG_OPTION_H

#include "companions/ucs/config.h"

#include <stdbool.h>

enum {
    FR_OPTION_NAME_SIZE = 256,
    FR_OPTION_SYNTAX_SIZE = 512
};

/* The prefixes of an option's tables, from the innermost, whose name has the lowest precedence. */
typedef struct fr_prefix {
    const char *text;
    const struct fr_prefix *outer;
} fr_prefix;

/* It lasts until the visitor returns. */
typedef struct {
    const ucs_config_field_t *field;
    void *value;
    const fr_prefix *prefixes; /* at least one */
} fr_option;

typedef ucs_status_t fr_option_visitor(const fr_option *option, void *arg);

/* Visits each option in order, and stops at the first error. `table_prefix` may be null. */
ucs_status_t fr_options_visit(void *options, const ucs_config_field_t *fields,
                              const char *table_prefix, fr_option_visitor *visit, void *arg);

static inline bool fr_field_is_table(const ucs_config_field_t *field)
{
    return field->parser.read == ucs_config_sscanf_table;
}

static inline bool fr_field_is_alias(const ucs_config_field_t *field)
{
    return !field->dfl_value;
}

/* Writes the option's name under one of its prefixes, and returns `name`. */
const char *fr_option_name(const fr_option *option, const char *env_prefix, const fr_prefix *prefix,
                           char name[FR_OPTION_NAME_SIZE]);

/* The whole value as text, which the caller frees. If that fails, logs it and returns null. */
char *fr_option_text(const fr_option *option);

/*
 * Replaces the value. If `text` is bad, the value stays, and the error that is logged gives the
 * `name` and `origin` under which the user set it.
 */
ucs_status_t fr_option_assign(const fr_option *option, const char *text, const char *name,
                              const char *origin);

#endif
