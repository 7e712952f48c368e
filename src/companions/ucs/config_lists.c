/* Options that own memory: strings, lists, and allow lists such as "all", "a,b" and "^a,b". */
#include "companions/ucs/config.h"

#include "companions/ucs/config_text.h"

#include <stdlib.h>
#include <string.h>

/* Every list has this shape, whatever its items are. */
typedef UCS_CONFIG_ARRAY_FIELD(char, items) any_list;

ucs_config_array_t ucs_config_array_string = {
    sizeof(char *),
    {ucs_config_sscanf_string, ucs_config_sprintf_string, ucs_config_clone_string,
     ucs_config_release_string, ucs_config_help_generic, ucs_config_doc_nop, "string"},
};

int ucs_config_sscanf_string(const char *text, void *value, const void *arg)
{
    return (*(char **)value = strdup(text)) != NULL;
}

int ucs_config_sprintf_string(char *text, size_t size, const void *value, const void *arg)
{
    const char *string = *(char *const *)value;
    return fr_value_print(text, size, "%s", string ? string : "");
}

ucs_status_t ucs_config_clone_string(const void *value, void *copy, const void *arg)
{
    const char *string = *(char *const *)value;
    return ucs_config_sscanf_string(string ? string : "", copy, arg) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_config_release_string(void *value, const void *arg)
{
    free(*(char **)value);
    *(char **)value = NULL;
}

static void *item_at(const any_list *list, unsigned index, const ucs_config_array_t *type)
{
    return list->items + index * type->elem_size;
}

static bool make_empty(any_list *list, size_t capacity, const ucs_config_array_t *type)
{
    *list = (any_list){.items = calloc(capacity + 1, type->elem_size)};
    return list->items != NULL;
}

static bool append_item(any_list *list, fr_text item, const ucs_config_array_t *type)
{
    char *text = strndup(item.at, item.length);
    bool read = text && type->parser.read(text, item_at(list, list->count, type), type->parser.arg);
    free(text);
    list->count += read;
    return read;
}

int ucs_config_sscanf_array(const char *text, void *value, const void *arg)
{
    size_t count = 0;
    for (fr_text rest = fr_text_of(text), item; fr_value_next_item(&rest, ',', &item);)
        count++;
    if (!make_empty(value, count, arg))
        return false;

    for (fr_text rest = fr_text_of(text), item; fr_value_next_item(&rest, ',', &item);) {
        if (!append_item(value, item, arg)) {
            ucs_config_release_array(value, arg);
            return false;
        }
    }
    return true;
}

static bool append_items(char *text, size_t size, const any_list *list,
                         const ucs_config_array_t *type)
{
    for (unsigned i = 0; i < list->count; i++) {
        fr_value_append(text, size, i > 0 ? "," : "");
        size_t used = strnlen(text, size);
        if (!type->parser.write(text + used, size - used, item_at(list, i, type), type->parser.arg))
            return false;
    }
    return true;
}

int ucs_config_sprintf_array(char *text, size_t size, const void *value, const void *arg)
{
    fr_value_print(text, size, "%s", "");
    return append_items(text, size, value, arg);
}

ucs_status_t ucs_config_clone_array(const void *value, void *copy, const void *arg)
{
    const ucs_config_array_t *type = arg;
    const any_list *from = value;
    any_list *to = copy;
    if (!make_empty(to, from->count, type))
        return UCS_ERR_NO_MEMORY;

    for (; to->count < from->count; to->count++) {
        ucs_status_t status = type->parser.clone(item_at(from, to->count, type),
                                                 item_at(to, to->count, type), type->parser.arg);
        if (status != UCS_OK) {
            ucs_config_release_array(to, type);
            return status;
        }
    }
    return UCS_OK;
}

void ucs_config_release_array(void *value, const void *arg)
{
    const ucs_config_array_t *type = arg;
    any_list *list = value;
    for (unsigned i = 0; i < list->count; i++)
        type->parser.release(item_at(list, i, type), type->parser.arg);
    free(list->items);
    *list = (any_list){0};
}

static void append_item_syntax(char *text, size_t size, const ucs_config_array_t *type)
{
    fr_value_append(text, size, "a list, with commas, in which each item is: ");
    size_t used = strnlen(text, size);
    type->parser.help(text + used, size - used, type->parser.arg);
}

void ucs_config_help_array(char *text, size_t size, const void *arg)
{
    fr_value_print(text, size, "%s", "");
    append_item_syntax(text, size, arg);
}

static bool names_all(const ucs_config_names_array_t *array)
{
    for (unsigned i = 0; i < array->count; i++) {
        if (strcmp(array->names[i], "all") == 0)
            return true;
    }
    return false;
}

int ucs_config_sscanf_allow_list(const char *text, void *value, const void *arg)
{
    ucs_config_allow_list_t *list = value;
    fr_text items = fr_text_trim(fr_text_of(text));
    bool negated = fr_text_skip(&items, "^");
    list->mode = negated ? UCS_CONFIG_ALLOW_LIST_NEGATE : UCS_CONFIG_ALLOW_LIST_ALLOW;
    if (!ucs_config_sscanf_array(items.at, &list->array, arg))
        return false;
    if (!names_all(&list->array))
        return true;

    bool alone = list->array.count == 1 && !negated;
    ucs_config_release_array(&list->array, arg);
    list->mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL;
    return alone;
}

int ucs_config_sprintf_allow_list(char *text, size_t size, const void *value, const void *arg)
{
    const ucs_config_allow_list_t *list = value;
    if (list->mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL)
        return fr_value_print(text, size, "all");
    fr_value_print(text, size, "%s", list->mode == UCS_CONFIG_ALLOW_LIST_NEGATE ? "^" : "");
    return append_items(text, size, value, arg);
}

ucs_status_t ucs_config_clone_allow_list(const void *value, void *copy, const void *arg)
{
    const ucs_config_allow_list_t *from = value;
    ucs_config_allow_list_t *to = copy;
    to->mode = from->mode;
    return ucs_config_clone_array(&from->array, &to->array, arg);
}

void ucs_config_release_allow_list(void *value, const void *arg)
{
    ucs_config_release_array(&((ucs_config_allow_list_t *)value)->array, arg);
}

void ucs_config_help_allow_list(char *text, size_t size, const void *arg)
{
    fr_value_print(text, size, "\"all\" alone; or, after a ^ to exclude its items, ");
    append_item_syntax(text, size, arg);
}
