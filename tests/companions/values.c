/* Each type of option: what it reads, what it refuses, and what it writes. */
#include "option_types.h"
#include "support.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *const colours[] = {"red", "green", "blue", NULL};
static const ucs_config_array_t colour_items = {sizeof(int), ENUM(colours)};

typedef union {
    unsigned narrow;
    unsigned long wide;
    ucs_log_component_config_t component;
    ucs_config_allow_list_t list;
} any_value;

enum {
    MOST = 8
};

static const struct {
    ucs_config_parser_t type;
    struct {
        const char *text, *written;
    } good[MOST];
    const char *bad[MOST];
} types[] = {
    {INT, {{"-7", "-7"}, {" 0x10 ", "16"}}, {"", "3x", "inf", "2147483648", "-2147483649"}},
    {UINT, {{"010", "10"}, {"INF", "inf"}, {"-1", "inf"}}, {"", "1k", "-2", "auto", "4294967296"}},
    {ULONG, {{"4294967296 ", "4294967296"}}, {" ", "inf", "1.5", "18446744073709551616"}},
    {ULUNITS, {{"12", "12"}, {"inf", "inf"}, {"Auto", "auto"}}, {"", "1k", "infinite"}},
    {MEMUNITS, {{"1Mb", "1M"}, {"4096", "4K"}, {"auto", "auto"}, {"-1", "inf"}}, {"", "3x", "16E"}},
    {BOOL, {{"YES", "y"}, {"on", "y"}, {"1", "y"}, {"no", "n"}, {"0", "n"}}, {"", "try", "2", "*"}},
    {TERNARY, {{"yes", "y"}, {"off", "n"}, {"maybe", "try"}, {"try", "try"}}, {"", "auto"}},
    {ON_OFF_AUTO, {{"y", "on"}, {"0", "off"}, {"try", "auto"}, {"auto", "auto"}}, {"", "of"}},
    {ENUM(colours), {{"red", "red"}, {"BLUE", "blue"}}, {"", "re", "reddish", "0"}},
    {LOG_COMPONENT, {{"info", "INFO"}, {"poll", "POLL"}}, {"", "print"}},
    {BITMAP(colours), {{"", ""}, {"blue,,RED", "red,blue"}}, {"red,pink"}},
    {STRING, {{"", ""}, {" 50% of it ", " 50% of it "}}, {NULL}},
    {ARRAY(&ucs_config_array_string), {{"", ""}, {"a, b c,,", "a,b c"}}, {NULL}},
    {ARRAY(&colour_items), {{"Blue,red,blue", "blue,red,blue"}}, {"red,pink"}},
    {ALLOW_LIST, {{"all", "all"}, {"a,b", "a,b"}, {"^a,b", "^a,b"}, {"", ""}}, {"a,all", "^all"}},
};

/* Each buffer is exactly as long as it is said to be, so that ASan sees any overrun. */
static void expect_written(const ucs_config_parser_t *type, const void *value, const char *whole)
{
    for (size_t size = 1; size <= strlen(whole) + 1; size++) {
        char *text = memset(malloc(size), '?', size);
        assert_true(type->write(text, size, value, type->arg));
        assert_int_equal(strnlen(text, size), size - 1);
        assert_memory_equal(text, whole, size - 1);
        free(text);
    }
}

static void good_values_are_read_cloned_and_written(void **state)
{
    (void)state;
    for (size_t i = 0; i < ucs_static_array_size(types); i++) {
        const ucs_config_parser_t *type = &types[i].type;
        for (size_t j = 0; types[i].good[j].text; j++) {
            any_value value, copy;
            memset(&value, 0xee, sizeof value);
            if (!type->read(types[i].good[j].text, &value, type->arg))
                fail_msg("type %zu refused '%s'", i, types[i].good[j].text);
            assert_int_equal(type->clone(&value, &copy, type->arg), UCS_OK);
            type->release(&value, type->arg);
            expect_written(type, &copy, types[i].good[j].written);
            type->release(&copy, type->arg);
        }
    }
}

static void bad_values_are_refused_and_leave_nothing_to_release(void **state)
{
    (void)state;
    for (size_t i = 0; i < ucs_static_array_size(types); i++) {
        for (const char *const *text = types[i].bad; *text; text++) {
            any_value value;
            if (types[i].type.read(*text, &value, types[i].type.arg))
                fail_msg("type %zu took '%s'", i, *text);
        }
    }
}

static void the_syntax_fits_any_buffer(void **state)
{
    (void)state;
    for (size_t i = 0; i < ucs_static_array_size(types); i++) {
        for (size_t size = 2; size < 128; size++) {
            char *text = memset(malloc(size), '?', size);
            types[i].type.help(text, size, types[i].type.arg);
            assert_in_range(strnlen(text, size), 1, size - 1);
            free(text);
        }
    }
}

static any_value value_of(fr_value_reader *read, const char *text, const void *arg)
{
    any_value value = {.wide = 0xeeeeeeeeeeeeeeee};
    assert_true(read(text, &value, arg));
    return value;
}

static void words_have_the_values_that_clients_compare_with(void **state)
{
    (void)state;
    assert_int_equal(value_of(ucs_config_sscanf_uint, "inf", NULL).narrow, UINT_MAX);
    assert_int_equal(value_of(ucs_config_sscanf_ulunits, "inf", NULL).wide, ULONG_MAX);
    assert_int_equal(value_of(ucs_config_sscanf_ulunits, "auto", NULL).wide, ULONG_MAX - 1);
    assert_int_equal(value_of(ucs_config_sscanf_bool, "y", NULL).narrow, 1);
    assert_int_equal(value_of(ucs_config_sscanf_ternary, "try", NULL).narrow, UCS_TRY);
    assert_int_equal(value_of(ucs_config_sscanf_on_off_auto, "auto", NULL).narrow, UCS_CONFIG_AUTO);
    assert_int_equal(value_of(ucs_config_sscanf_enum, "blue", colours).narrow, 2);
    assert_int_equal(value_of(ucs_config_sscanf_bitmap, "red,blue", colours).wide, 5);
}

static void expect_allow_list(const char *text, ucs_config_allow_list_mode_t mode, unsigned count)
{
    any_value value = value_of(ucs_config_sscanf_allow_list, text, &ucs_config_array_string);
    assert_int_equal(value.list.mode, mode);
    assert_int_equal(value.list.array.count, count);
    if (count > 0)
        assert_string_equal(value.list.array.names[0], "ucp");
    ucs_config_release_allow_list(&value, &ucs_config_array_string);
}

static void allow_lists_have_three_modes(void **state)
{
    (void)state;
    expect_allow_list("all", UCS_CONFIG_ALLOW_LIST_ALLOW_ALL, 0);
    expect_allow_list("ucp,self", UCS_CONFIG_ALLOW_LIST_ALLOW, 2);
    expect_allow_list("^ucp", UCS_CONFIG_ALLOW_LIST_NEGATE, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOGGED_TEST(good_values_are_read_cloned_and_written),
        LOGGED_TEST(bad_values_are_refused_and_leave_nothing_to_release),
        LOGGED_TEST(the_syntax_fits_any_buffer),
        LOGGED_TEST(words_have_the_values_that_clients_compare_with),
        LOGGED_TEST(allow_lists_have_three_modes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
