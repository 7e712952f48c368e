/*
 * The configuration parser that UCC imports. A client describes a structure of options with a
 * table of fields, and each field holds the addresses of the functions for its type. The client
 * compiles these layouts in, so they are UCX's, as they have been since 1.17.
 */
#ifndef FR_COMPANIONS_UCS_CONFIG_H
#define FR_COMPANIONS_UCS_CONFIG_H

#include <stdio.h>
#include <ucs/config/types.h>
#include <ucs/type/status.h>

FERRULE_BEGIN_EXPORTS

/*
 * What can be done with a value. Each function is given `arg`. Reading, writing and cloning need
 * no earlier value at the destination, and leave nothing to release if they fail. The first two
 * return zero for failure. Writing cuts the text to fit.
 */
typedef int fr_value_reader(const char *text, void *value, const void *arg);
typedef int fr_value_writer(char *text, size_t size, const void *value, const void *arg);
typedef ucs_status_t fr_value_cloner(const void *value, void *copy, const void *arg);
typedef void fr_value_releaser(void *value, const void *arg);
typedef void fr_syntax_writer(char *text, size_t size, const void *arg);
typedef void fr_doc_writer(void *buffer, const void *arg);

typedef struct {
    fr_value_reader *read;
    fr_value_writer *write;
    fr_value_cloner *clone;
    fr_value_releaser *release;
    fr_syntax_writer *help;
    fr_doc_writer *doc;
    const void *arg;
} ucs_config_parser_t;

/* The type of a list's items. */
typedef struct {
    size_t elem_size;
    ucs_config_parser_t parser;
} ucs_config_array_t;

/*
 * A table ends at a null name. A field with no default is a second name for another's value. A
 * field may also nest a table: its name is then that table's prefix, and its default is a list
 * such as "A=1;B=2" that replaces some of that table's defaults.
 */
typedef struct {
    const char *name;
    const char *dfl_value;
    const char *doc;
    size_t offset;
    ucs_config_parser_t parser;
} ucs_config_field_t;

/* An outermost table. The client uses `size`, `list` and `flags` for itself. */
typedef struct {
    const char *name;
    const char *prefix;
    ucs_config_field_t *table;
    size_t size;
    struct {
        void *prev, *next;
    } list;
    uint8_t flags;
} ucs_config_global_list_entry_t;

/*
 * Fills `options` from the defaults, ucx.conf and the environment. A bad value is logged. It is
 * then passed over if `ignore_errors` is set; otherwise the call fails, leaving nothing to release.
 */
ucs_status_t ucs_config_parser_fill_opts(void *options, ucs_config_global_list_entry_t *entry,
                                         const char *env_prefix, int ignore_errors);

/* Sets every option whose name matches `pattern`. An option keeps its value if `text` is bad. */
ucs_status_t ucs_config_parser_set_value(void *options, ucs_config_field_t *fields,
                                         const char *table_prefix, const char *pattern,
                                         const char *text);

/*
 * UCX 1.19 added a last argument, a filter, for which UCC passes null. It is left out here, because
 * an older client leaves rubbish in its place, and nothing tells the two apart.
 */
void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *options,
                                  ucs_config_field_t *fields, const char *table_prefix,
                                  const char *env_prefix, ucs_config_print_flags_t flags);

void ucs_config_parser_release_opts(void *options, ucs_config_field_t *fields);

/* Numbers, in config_numbers.c. "memunits" is a size, and "ulunits" a count or "inf" or "auto". */
fr_value_reader ucs_config_sscanf_int, ucs_config_sscanf_uint, ucs_config_sscanf_ulong,
    ucs_config_sscanf_ulunits, ucs_config_sscanf_memunits;
fr_value_writer ucs_config_sprintf_int, ucs_config_sprintf_uint, ucs_config_sprintf_ulong,
    ucs_config_sprintf_ulunits, ucs_config_sprintf_memunits;
fr_value_cloner ucs_config_clone_int, ucs_config_clone_uint, ucs_config_clone_ulong;

/* Choices among words, in config_choices.c. An enum's or a bitmap's `arg` lists the words. */
fr_value_reader ucs_config_sscanf_bool, ucs_config_sscanf_ternary, ucs_config_sscanf_on_off_auto,
    ucs_config_sscanf_enum, ucs_config_sscanf_bitmap;
fr_value_writer ucs_config_sprintf_bool, ucs_config_sprintf_ternary_auto,
    ucs_config_sprintf_on_off_auto, ucs_config_sprintf_enum, ucs_config_sprintf_bitmap;
fr_value_cloner ucs_config_clone_log_comp;
fr_syntax_writer ucs_config_help_enum, ucs_config_help_bitmap;

/* Strings and lists, in config_lists.c. They come from malloc(), since UCC resizes and frees some.
 */
fr_value_reader ucs_config_sscanf_string, ucs_config_sscanf_array, ucs_config_sscanf_allow_list;
fr_value_writer ucs_config_sprintf_string, ucs_config_sprintf_array, ucs_config_sprintf_allow_list;
fr_value_cloner ucs_config_clone_string, ucs_config_clone_array, ucs_config_clone_allow_list;
fr_value_releaser ucs_config_release_string, ucs_config_release_array,
    ucs_config_release_allow_list;
fr_syntax_writer ucs_config_help_array, ucs_config_help_allow_list;
extern ucs_config_array_t ucs_config_array_string;

/* A nested table, whose `arg` is its fields, in config_tables.c. Reading changes a filled one. */
fr_value_reader ucs_config_sscanf_table;
fr_value_cloner ucs_config_clone_table;
fr_value_releaser ucs_config_release_table;
fr_syntax_writer ucs_config_help_table;

/* For the slots in which a type has nothing of its own, in config_text.c. */
fr_value_releaser ucs_config_release_nop;
fr_syntax_writer ucs_config_help_generic; /* its `arg` is the text */
fr_doc_writer ucs_config_doc_nop;

FERRULE_END_EXPORTS

#endif
