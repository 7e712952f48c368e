/* Whatever is wrong with a module costs only its own service, and is explained once. */
#include "measure.h"
#include "sandbox.h"
#include "surroundings.h"

#include <stdlib.h>
#include <unistd.h>

#define MODULES_IN(folder) .settings = {"UCX_TLS=ib,tcp", "FERRULE_MODULE_DIR=" folder}

static void falls_back(role *me, const char *cause)
{
    pretend_hardware("mlx5_0");
    connect_and_exchange(me, "tcp");
    check_contains(take_line("falling back to TCP"), cause);
    ucp_cleanup(create_context(UCP_FEATURE_TAG));
    check_text(take_output(), "");
    check_contains(describe_transport("ofi"), cause);
}

TEST(a_missing_module, BY_HAND, MODULES_IN("/nowhere"))
{
    falls_back(me, "cannot open /nowhere/ferrule_ofi.so: No such file");
    check(!is_mapped("ferrule_ofi.so")); /* though there is one beside the library */
}

/* The constructors of these two would abort. */

TEST(a_module_of_another_version, BY_HAND, MODULES_IN(FAULTY "/stale"))
{
    falls_back(me, "was built for 'ofi 0.0.1', but this library needs 'ofi ");
}

TEST(a_library_that_is_no_module, BY_HAND, MODULES_IN(FAULTY "/unstamped"))
{
    falls_back(me, "is not a Ferrule module");
}

TEST(a_module_whose_dependency_is_missing, BY_HAND, MODULES_IN(FAULTY "/needy"))
{
    falls_back(me, "libvanished.so");
}

TEST(a_module_with_an_undefined_symbol, BY_HAND, MODULES_IN(FAULTY "/underlinked"))
{
    falls_back(me, "undefined symbol: vanished");
}

TEST(a_module_with_no_entry_point, BY_HAND, MODULES_IN(FAULTY "/entryless"))
{
    falls_back(me, "has no ferrule_module_entry");
}

static void enter_scratch_folder(void)
{
    cover_folder("/mnt", "size=1m", false);
    check(chdir("/mnt") == 0);
}

TEST(a_module_that_is_cut_short, BY_HAND, MODULES_IN("."))
{
    enter_scratch_folder();
    shell("head -c 5000 '%s' >ferrule_ofi.so", FAULTY "/rude/ferrule_ofi.so");
    falls_back(me, "is cut short");
}

TEST(a_module_that_is_not_a_library, BY_HAND, MODULES_IN("."))
{
    enter_scratch_folder();
    shell("mkfifo ferrule_ofi.so");
    falls_back(me, "is not a shared library");
}

TEST(a_module_cannot_keep_signals_or_change_the_environment, BY_HAND, MODULES_IN(FAULTY "/rude"))
{
    signal(SIGUSR1, SIG_IGN);
    setenv("RUDE_REMOVED_1", "before", 1);
    setenv("RUDE_REMOVED_2", "before", 1);
    setenv("RUDE_CHANGED", "before", 1);
    process_state before = observe_process();
    falls_back(me, "declined to start");
    check_process(&before);
    shut_down(me);
    check(is_mapped("ferrule_ofi.so"));
}

TEST(with_no_other_transport_listed_it_is_an_error, BY_HAND,
     .settings = {"UCX_TLS=rc", "FERRULE_MODULE_DIR=" FAULTY "/needy"})
{
    pretend_hardware("mlx5_0");
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check_status(ucp_init(&params, NULL, &me->context), UCS_ERR_NO_DEVICE);
    check_contains(take_line("no transport is usable with UCX_TLS=rc"), "libvanished.so");
}

TEST(without_hardware_nothing_is_loaded_or_said, BY_HAND)
{
    pretend_hardware(NULL);
    connect_and_exchange(me, "posix");
    check_text(describe_transport("ofi"), "unusable: there is no RDMA device");
    check(!is_mapped("modules/ferrule_") && !is_mapped("libfabric"));
}

TEST(hardware_that_the_settings_leave_out_loads_nothing, BY_HAND)
{
    pretend_hardware("mlx5_0");
    setenv("UCX_TLS", "^ib", 1);
    check_text(describe_transport("ofi"), "unusable: left out by UCX_TLS");
    setenv("UCX_TLS", "rc,tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    check_text(describe_transport("ofi"), "unusable: left out by UCX_NET_DEVICES");
    connect_and_exchange(me, "tcp");
    check(!is_mapped("modules/ferrule_"));
}
