/* libucm keeps a library loaded once it has announced hooks, so that they never dangle. */
#include "fixtures/hooks.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static bool is_loaded(hook_t code)
{
    Dl_info library;
    return dladdr((void *)code, &library) != 0;
}

/* Opens a plug-in, starts it and closes it again. Returns the hook that it left behind. */
static hook_t run_plugin(const char *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    assert_non_null(plugin);
    hook_t (*start)(void) = (hook_t(*)(void))dlsym(plugin, "plugin_start");
    assert_non_null(start);

    hook_t hook = start();
    assert_true(is_loaded(hook));
    assert_int_equal(hook(), 1);

    assert_int_equal(dlclose(plugin), 0);
    assert_null(dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    return hook;
}

static void unannounced_hooks_go_with_their_plugin(void **state)
{
    (void)state;
    assert_false(is_loaded(run_plugin(QUIET_PLUGIN)));
}

static void announced_hooks_outlive_their_plugin(void **state)
{
    (void)state;
    hook_t hook = run_plugin(ANNOUNCING_PLUGIN);
    assert_true(is_loaded(hook));
    assert_int_equal(hook(), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unannounced_hooks_go_with_their_plugin),
        cmocka_unit_test(announced_hooks_outlive_their_plugin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
