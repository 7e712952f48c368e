/* Prints settings in the form of a ucx.conf. */
#include "base/settings/settings.h"
#include "base/settings/table.h"

#include <string.h>

enum {
    COMMENT_WIDTH = 78
};

static void print_comment(FILE *stream, const char *label, const char *text)
{
    fprintf(stream, "#%s", label);
    size_t column = strlen(label);
    while (*text) {
        size_t length = strcspn(text, " ");
        if (column + 1 + length > COMMENT_WIDTH) {
            fprintf(stream, "\n#%*s", (int)strlen(label), "");
            column = strlen(label);
        }
        fprintf(stream, " %.*s", (int)length, text);
        column += 1 + length;
        text += length + strspn(text + length, " ");
    }
    fputc('\n', stream);
}

static void print_documentation(FILE *stream, const fr_setting *setting)
{
    print_comment(stream, "", setting->explanation);
    print_comment(stream, " syntax: ", setting->type->allowed);
    print_comment(stream, " default:", setting->default_text);
}

/* Language bindings parse the plain listing, and throw at any line but UCX_KEY=value. */
static bool suits_plain_listing(const fr_setting *setting, const char *text)
{
    return strncmp(setting->name, "UCX_", 4) == 0 && !strpbrk(text, "=\r\n");
}

void fr_settings_print(const fr_settings *settings, FILE *stream, const char *title,
                       ucs_config_print_flags_t flags)
{
    if (flags & UCS_CONFIG_PRINT_HEADER)
        fprintf(stream, "#\n# %s\n#\n\n", title ? title : "Ferrule's settings");
    if (!(flags & UCS_CONFIG_PRINT_CONFIG))
        return;

    bool documented = flags & UCS_CONFIG_PRINT_DOC;
    bool plain = !documented && !(flags & UCS_CONFIG_PRINT_HIDDEN);
    for (size_t row = 0; row < fr_setting_count; row++) {
        const fr_setting *setting = &fr_setting_table[row];
        const char *text = fr_settings_text(settings, setting->name);
        if (plain && !suits_plain_listing(setting, text))
            continue;
        if (documented)
            print_documentation(stream, setting);
        if ((flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) && strcmp(text, setting->default_text) == 0)
            fputs("# ", stream);
        fprintf(stream, "%s=%s\n%s", setting->name, text, documented ? "\n" : "");
    }
}
