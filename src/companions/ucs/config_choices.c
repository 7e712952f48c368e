/* Options that choose among words, in any letter case. */
#include "companions/ucs/config.h"

#include "companions/ucs/config_text.h"

#include <string.h>

#define NO "n no off 0"
#define YES "y yes on 1"

/* Each of `meanings`, which end in null, lists the words for its own index. */
static bool read_meaning(const char *text, int *value, const char *const *meanings)
{
    for (int i = 0; meanings[i]; i++) {
        if (fr_value_is_any(text, meanings[i])) {
            *value = i;
            return true;
        }
    }
    return false;
}

/* Where `word` is in `words`, which end in null, or -1. */
static int index_of(fr_text word, const char *const *words)
{
    for (int i = 0; words[i]; i++) {
        if (fr_text_is(word, words[i]))
            return i;
    }
    return -1;
}

int ucs_config_sscanf_bool(const char *text, void *value, const void *arg)
{
    return read_meaning(text, value, (const char *[]){NO, YES, NULL});
}

int ucs_config_sprintf_bool(char *text, size_t size, const void *value, const void *arg)
{
    return fr_value_print(text, size, *(const int *)value ? "y" : "n");
}

int ucs_config_sscanf_ternary(const char *text, void *value, const void *arg)
{
    static const char *const meanings[] = {
        [UCS_NO] = NO, [UCS_YES] = YES, [UCS_TRY] = "try maybe", NULL};
    return read_meaning(text, value, meanings);
}

int ucs_config_sprintf_ternary_auto(char *text, size_t size, const void *value, const void *arg)
{
    static const char *const words[] = {
        [UCS_NO] = "n", [UCS_YES] = "y", [UCS_TRY] = "try", [UCS_AUTO] = "auto", NULL};
    return ucs_config_sprintf_enum(text, size, value, words);
}

int ucs_config_sscanf_on_off_auto(const char *text, void *value, const void *arg)
{
    static const char *const meanings[] = {
        [UCS_CONFIG_OFF] = NO, [UCS_CONFIG_ON] = YES, [UCS_CONFIG_AUTO] = "auto try maybe", NULL};
    return read_meaning(text, value, meanings);
}

int ucs_config_sprintf_on_off_auto(char *text, size_t size, const void *value, const void *arg)
{
    static const char *const words[] = {
        [UCS_CONFIG_OFF] = "off", [UCS_CONFIG_ON] = "on", [UCS_CONFIG_AUTO] = "auto", NULL};
    return ucs_config_sprintf_enum(text, size, value, words);
}

int ucs_config_sscanf_enum(const char *text, void *value, const void *arg)
{
    int index = index_of(fr_text_trim(fr_text_of(text)), arg);
    if (index >= 0)
        *(int *)value = index;
    return index >= 0;
}

/* A client may have stored a value that has no word, which is then written as a number. */
int ucs_config_sprintf_enum(char *text, size_t size, const void *value, const void *arg)
{
    const char *const *words = arg;
    int index = *(const int *)value;
    for (int i = 0; words[i]; i++) {
        if (i == index)
            return fr_value_print(text, size, "%s", words[i]);
    }
    return fr_value_print(text, size, "%d", index);
}

static void append_choices(char *text, size_t size, const char *const *words)
{
    fr_value_append(text, size, "[");
    for (int i = 0; words[i]; i++) {
        fr_value_append(text, size, i > 0 ? "|" : "");
        fr_value_append(text, size, words[i]);
    }
    fr_value_append(text, size, "]");
}

void ucs_config_help_enum(char *text, size_t size, const void *arg)
{
    fr_value_print(text, size, "one of ");
    append_choices(text, size, arg);
}

/* A log component is read and written as the enum that it starts with. */
ucs_status_t ucs_config_clone_log_comp(const void *value, void *copy, const void *arg)
{
    memcpy(copy, value, sizeof(ucs_log_component_config_t));
    return UCS_OK;
}

int ucs_config_sscanf_bitmap(const char *text, void *value, const void *arg)
{
    uint64_t bits = 0;
    for (fr_text list = fr_text_of(text), word; fr_value_next_item(&list, ',', &word);) {
        int index = index_of(word, arg);
        if (index < 0 || index >= 64)
            return false;
        bits |= UINT64_C(1) << index;
    }
    *(uint64_t *)value = bits;
    return true;
}

int ucs_config_sprintf_bitmap(char *text, size_t size, const void *value, const void *arg)
{
    const char *separator = "";
    uint64_t bits = *(const uint64_t *)value;
    fr_value_print(text, size, "%s", "");
    for (const char *const *word = arg; *word; word++, bits >>= 1) {
        if (bits & 1) {
            fr_value_append(text, size, separator);
            fr_value_append(text, size, *word);
            separator = ",";
        }
    }
    return true;
}

void ucs_config_help_bitmap(char *text, size_t size, const void *arg)
{
    fr_value_print(text, size, "a list, with commas, from ");
    append_choices(text, size, arg);
}
