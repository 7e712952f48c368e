/* Printing options as NAME=value lines, which can be read back as a file of settings. */
#include "companions/ucs/config.h"

#include "companions/ucs/config_option.h"
#include "companions/ucs/config_version.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    FILE *stream;
    const char *env_prefix;
    ucs_config_print_flags_t flags;
} printout;

static void print_comment(FILE *stream, const char *text)
{
    while (text && *text) {
        size_t length = strcspn(text, "\n");
        fprintf(stream, "# %.*s\n", (int)length, text);
        text += length + (text[length] == '\n');
    }
}

static void print_doc(const printout *to, const fr_option *option)
{
    const ucs_config_parser_t *type = &option->field->parser;
    char syntax[FR_OPTION_SYNTAX_SIZE] = "";
    type->help(syntax, sizeof syntax - 1, type->arg);

    fputs("#\n", to->stream);
    print_comment(to->stream, option->field->doc);
    fprintf(to->stream, "#\n# syntax:    %s\n", syntax);
    for (const fr_prefix *prefix = option->prefixes; prefix->outer; prefix = prefix->outer) {
        char name[FR_OPTION_NAME_SIZE];
        if (strcmp(prefix->text, prefix->outer->text) != 0)
            fprintf(to->stream, "# inherits:  %s\n",
                    fr_option_name(option, to->env_prefix, prefix, name));
    }
    fputs("#\n", to->stream);
}

static ucs_status_t print_option(const fr_option *option, void *arg)
{
    const printout *to = arg;
    if (fr_field_is_alias(option->field) && !(to->flags & UCS_CONFIG_PRINT_HIDDEN))
        return UCS_OK;
    char *text = fr_option_text(option);
    if (!text)
        return UCS_OK; /* the other options are still worth printing */

    const fr_prefix *outermost = option->prefixes;
    while (outermost->outer)
        outermost = outermost->outer;
    bool documented = to->flags & UCS_CONFIG_PRINT_DOC;
    if (documented)
        print_doc(to, option);
    char name[FR_OPTION_NAME_SIZE];
    fprintf(to->stream, "%s=%s\n%s", fr_option_name(option, to->env_prefix, outermost, name), text,
            documented ? "\n" : "");
    free(text);
    return UCS_OK;
}

void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *options,
                                  ucs_config_field_t *fields, const char *table_prefix,
                                  const char *env_prefix, ucs_config_print_flags_t flags)
{
    if (!fr_fields_are_supported(fields))
        return;
    if (flags & UCS_CONFIG_PRINT_HEADER)
        fprintf(stream, "#\n# %s\n#\n\n", title ? title : "");
    printout to = {stream, env_prefix ? env_prefix : "", flags};
    if (flags & UCS_CONFIG_PRINT_CONFIG)
        fr_options_visit((void *)options, fields, table_prefix, print_option, &to);
}
