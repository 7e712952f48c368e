/* Tables of options: where values come from, changing, copying and printing them. */
#include "option_types.h"
#include "support.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    char *label;
    unsigned depth;
} base_options;

typedef struct {
    base_options base, card;
    ucs_config_allow_list_t peers;
    size_t size;
} options;

static ucs_config_field_t base_fields[] = {
    {"LABEL", "none", "Two lines\nof text", offsetof(base_options, label), STRING},
    {"DEPTH", "1", "How deep", offsetof(base_options, depth), UINT},
    {0},
};

static ucs_config_field_t fields[] = {
    {"", "", NULL, offsetof(options, base), TABLE(base_fields)},
    {"CARD_", "DEPTH=5;LABEL=card", NULL, offsetof(options, card), TABLE(base_fields)},
    {"PEERS", "all", "Whom", offsetof(options, peers), ALLOW_LIST},
    {"FRIENDS", NULL, "", offsetof(options, peers), ALLOW_LIST},
    {"SIZE", "8k", "How large", offsetof(options, size), MEMUNITS},
    {0},
};

static ucs_config_global_list_entry_t entry = {.prefix = "TL_", .table = fields};

static options filled(void)
{
    options made;
    assert_int_equal(ucs_config_parser_fill_opts(&made, &entry, "APP_LIB_", 0), UCS_OK);
    return made;
}

static void expect_depths(unsigned base, unsigned card)
{
    options made = filled();
    assert_int_equal(made.base.depth, base);
    assert_int_equal(made.card.depth, card);
    ucs_config_parser_release_opts(&made, fields);
}

static void write_ucx_conf(const char *text)
{
    FILE *file = fopen("ucx.conf", "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void expect_printed(const options *values, ucs_config_field_t *table, unsigned flags,
                           const char *expected)
{
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    ucs_config_parser_print_opts(stream, "Title", values, table, "TL_", "LIB_", flags);
    fclose(stream);
    assert_string_equal(text, expected);
    free(text);
}

static void defaults_are_printed_under_the_outermost_prefix(void **state)
{
    (void)state;
    options made = filled();
    expect_printed(&made, fields, UCS_CONFIG_PRINT_CONFIG,
                   "LIB_TL_LABEL=none\nLIB_TL_DEPTH=1\nLIB_TL_LABEL=card\nLIB_TL_DEPTH=5\n"
                   "LIB_TL_PEERS=all\nLIB_TL_SIZE=8K\n");
    expect_printed(&made, fields + 2, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HIDDEN,
                   "LIB_TL_PEERS=all\nLIB_TL_FRIENDS=all\nLIB_TL_SIZE=8K\n");
    expect_printed(&made, fields, UCS_CONFIG_PRINT_HEADER, "#\n# Title\n#\n\n");
    ucs_config_parser_release_opts(&made, fields);
}

static void explanations_are_printed_as_comments(void **state)
{
    (void)state;
    options made = filled();
    expect_printed(&made, (ucs_config_field_t[]){fields[1], {0}},
                   UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC,
                   "#\n# Two lines\n# of text\n#\n# syntax:    string\n"
                   "# inherits:  LIB_CARD_LABEL\n#\nLIB_TL_LABEL=card\n\n"
                   "#\n# How deep\n#\n# syntax:    count\n"
                   "# inherits:  LIB_CARD_DEPTH\n#\nLIB_TL_DEPTH=5\n\n");
    ucs_config_parser_release_opts(&made, fields);
}

static void each_longer_name_overrides_the_last(void **state)
{
    (void)state;
    setenv("LIB_DEPTH", "10", 1);
    expect_depths(10, 5);
    setenv("LIB_CARD_DEPTH", "20", 1);
    expect_depths(10, 20);
    setenv("LIB_TL_DEPTH", "30", 1);
    expect_depths(30, 30);
    setenv("APP_LIB_DEPTH", "40", 1);
    expect_depths(40, 30);
    setenv("APP_LIB_TL_DEPTH", "50", 1);
    expect_depths(50, 50);
}

static void the_environment_overrides_ucx_conf(void **state)
{
    (void)state;
    write_ucx_conf("LIB_DEPTH=2\nLIB_DEPTH = 3\n# LIB_DEPTH=9\nLIB_CARD_DEPTH=4\n");
    expect_depths(3, 4);
    setenv("LIB_CARD_DEPTH", "6", 1);
    expect_depths(3, 6);
}

static void an_alias_sets_the_same_value(void **state)
{
    (void)state;
    setenv("LIB_TL_FRIENDS", "^bob", 1);
    options made = filled();
    assert_int_equal(made.peers.mode, UCS_CONFIG_ALLOW_LIST_NEGATE);
    assert_string_equal(made.peers.array.names[0], "bob");
    ucs_config_parser_release_opts(&made, fields);
}

static void a_bad_value_fails_and_names_its_origin(void **state)
{
    (void)state;
    options made;
    write_ucx_conf("\nLIB_TL_SIZE=big\n");
    assert_int_equal(ucs_config_parser_fill_opts(&made, &entry, "LIB_", 0), UCS_ERR_INVALID_PARAM);
    expect_log(1, "ERROR: LIB_TL_SIZE='big' in ./ucx.conf line 2 is invalid; expected size");
    setenv("LIB_DEPTH", "deep", 1);
    assert_int_equal(ucs_config_parser_fill_opts(&made, &entry, "LIB_", 0), UCS_ERR_INVALID_PARAM);
    expect_log(1, "ERROR: LIB_DEPTH='deep' in the environment is invalid; expected count");
}

static void a_bad_value_can_be_passed_over(void **state)
{
    (void)state;
    setenv("LIB_DEPTH", "deep", 1);
    setenv("LIB_TL_SIZE", "1", 1);
    options made;
    assert_int_equal(ucs_config_parser_fill_opts(&made, &entry, "LIB_", 1), UCS_OK);
    expect_log(1, "LIB_DEPTH='deep'");
    assert_int_equal(made.base.depth, 1);
    assert_int_equal(made.size, 1);
    ucs_config_parser_release_opts(&made, fields);
}

static void a_bad_default_fails_without_a_leak(void **state)
{
    (void)state;
    ucs_config_field_t broken[] = {fields[0], fields[1], {0}};
    broken[1].dfl_value = "LABEL=card;WIDTH=2";
    options made;
    assert_int_equal(ucs_config_parser_fill_opts(
                         &made, &(ucs_config_global_list_entry_t){.table = broken}, "LIB_", 0),
                     UCS_ERR_INVALID_PARAM);
    expect_log(1, "cannot give CARD_ its default");
}

static void a_program_sets_options_by_name_or_pattern(void **state)
{
    (void)state;
    options made = filled();
    assert_int_equal(ucs_config_parser_set_value(&made, fields, NULL, "DEPTH", "2"), UCS_OK);
    assert_int_equal(ucs_config_parser_set_value(&made, fields, NULL, "*LABEL", "x"), UCS_OK);
    assert_int_equal(ucs_config_parser_set_value(&made, fields, "TL_", "TL_SIZE", "3"), UCS_OK);
    assert_int_equal(ucs_config_parser_set_value(&made, fields, NULL, "NONE", ""), UCS_ERR_NO_ELEM);
    expect_printed(&made, fields, UCS_CONFIG_PRINT_CONFIG,
                   "LIB_TL_LABEL=x\nLIB_TL_DEPTH=2\nLIB_TL_LABEL=x\nLIB_TL_DEPTH=5\n"
                   "LIB_TL_PEERS=all\nLIB_TL_SIZE=3\n");
    ucs_config_parser_release_opts(&made, fields);
}

static void a_refused_change_keeps_the_old_value_however_long(void **state)
{
    (void)state;
    char many[4000] = "";
    for (size_t i = 0; i < sizeof many - 1; i++)
        many[i] = i % 2 ? ',' : 'p';
    options made = filled();
    assert_int_equal(ucs_config_parser_set_value(&made, fields, NULL, "PEERS", many), UCS_OK);
    assert_int_equal(ucs_config_parser_set_value(&made, fields, NULL, "PEERS", "a,all"),
                     UCS_ERR_INVALID_PARAM);
    expect_log(1, "PEERS='a,all'");
    assert_int_equal(made.peers.array.count, sizeof many / 2);
    ucs_config_parser_release_opts(&made, fields);
}

static void a_copy_outlives_its_original(void **state)
{
    (void)state;
    setenv("LIB_TL_PEERS", "ann,bob", 1);
    options made = filled(), copy;
    assert_int_equal(ucs_config_clone_table(&made, &copy, fields), UCS_OK);
    ucs_config_parser_release_opts(&made, fields);
    assert_string_equal(copy.card.label, "card");
    assert_string_equal(copy.peers.array.names[1], "bob");
    assert_int_equal(copy.size, 8192);
    ucs_config_parser_release_opts(&copy, fields);
}

/* A field as UCX laid it out until 1.16. */
typedef struct {
    const char *name, *dfl_value, *doc;
    size_t offset;
    fr_value_reader *read;
    fr_value_writer *write;
    fr_value_cloner *clone;
    fr_value_releaser *release;
    fr_syntax_writer *help;
    const void *arg;
} old_field;

/* The options are null throughout, and so are the arguments that such a client does not pass. */
static void a_client_of_an_old_ucx_is_refused_and_told_once(void **state)
{
    (void)state;
    static old_field old[] = {
        {"LABEL", "none", "A label", 0, ucs_config_sscanf_string, ucs_config_sprintf_string,
         ucs_config_clone_string, ucs_config_release_string, ucs_config_help_generic, "string"},
        {0},
    };
    void *table = old, *empty_table = old + 1;
    ucs_config_global_list_entry_t since_1_15 = {.name = "Old", .table = table};
    assert_int_equal(ucs_config_parser_fill_opts(NULL, &since_1_15, "", 0), UCS_ERR_UNSUPPORTED);
    assert_int_equal(ucs_config_parser_fill_opts(NULL, table, "", 0), UCS_ERR_UNSUPPORTED);
    assert_int_equal(ucs_config_parser_fill_opts(NULL, empty_table, "", 0), UCS_ERR_UNSUPPORTED);
    assert_int_equal(ucs_config_parser_set_value(NULL, table, "LABEL", "x", NULL),
                     UCS_ERR_UNSUPPORTED);
    assert_int_equal(ucs_config_clone_table(NULL, NULL, table), UCS_ERR_UNSUPPORTED);
    expect_printed(NULL, table, UCS_CONFIG_PRINT_CONFIG, "");
    ucs_config_parser_release_opts(NULL, table);
    expect_log(1, "companions_options was built against UCX 1.16 or older");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOGGED_TEST(defaults_are_printed_under_the_outermost_prefix),
        LOGGED_TEST(explanations_are_printed_as_comments),
        LOGGED_TEST(each_longer_name_overrides_the_last),
        LOGGED_TEST(the_environment_overrides_ucx_conf),
        LOGGED_TEST(an_alias_sets_the_same_value),
        LOGGED_TEST(a_bad_value_fails_and_names_its_origin),
        LOGGED_TEST(a_bad_value_can_be_passed_over),
        LOGGED_TEST(a_bad_default_fails_without_a_leak),
        LOGGED_TEST(a_program_sets_options_by_name_or_pattern),
        LOGGED_TEST(a_refused_change_keeps_the_old_value_however_long),
        LOGGED_TEST(a_copy_outlives_its_original),
        LOGGED_TEST(a_client_of_an_old_ucx_is_refused_and_told_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
