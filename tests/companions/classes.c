/* Classes: which destructors run, and in what order. */
#include "companions/ucs/class.h"
#include "support.h"

#include <string.h>

typedef struct {
    char destroyed[4];
    size_t count;
} object;

static void destroy_base(void *self)
{
    object *it = self;
    it->destroyed[it->count++] = 'b';
}

static void destroy_derived(void *self)
{
    object *it = self;
    it->destroyed[it->count++] = 'd';
}

static ucs_class_t base = {"base", 1, &void_class, NULL, destroy_base};
static ucs_class_t derived = {"derived", sizeof(object), &base, NULL, destroy_derived};

static void expect_destroyed(int constructed, const char *order)
{
    object *it = ucs_class_malloc(&derived);
    assert_non_null(it);
    *it = (object){0};
    ucs_class_call_cleanup_chain(&derived, it, constructed);
    assert_string_equal(it->destroyed, order);
    ucs_class_free(it);
}

static void only_what_was_constructed_is_destroyed_from_the_last(void **state)
{
    (void)state;
    expect_destroyed(-1, "db");
    expect_destroyed(3, "db");
    expect_destroyed(2, "b");
    expect_destroyed(1, "");
}

static void a_constructor_that_contradicts_itself_is_reported(void **state)
{
    ucs_class_check_new_func_result(UCS_OK, state);
    ucs_class_check_new_func_result(UCS_ERR_NO_MEMORY, NULL);
    expect_log(0, "");
    ucs_class_check_new_func_result(UCS_OK, NULL);
    ucs_class_check_new_func_result(UCS_ERR_NO_MEMORY, state);
    expect_log(2, "ERROR: a constructor returned");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOGGED_TEST(only_what_was_constructed_is_destroyed_from_the_last),
        LOGGED_TEST(a_constructor_that_contradicts_itself_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
