/* The small helpers of libucs and libucm. */
#include <ucm/api/ucm.h>
#include <ucs/debug/log_def.h>
#include <ucs/type/thread_mode.h>

#include "companions/ucs/utilities.h"
#include "support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void statuses_have_the_words_that_clients_match(void **state)
{
    (void)state;
    assert_string_equal(ucs_status_string(UCS_OK), "Success");
    assert_string_equal(ucs_status_string(UCS_INPROGRESS), "Operation in progress");
    assert_string_equal(ucs_status_string(UCS_ERR_CANCELED), "Request canceled");
    assert_string_equal(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    for (int status = UCS_ERR_CONNECTION_RESET; status < UCS_OK; status++)
        assert_null(strstr(ucs_status_string((ucs_status_t)status), "Unknown"));
}

static void unknown_statuses_keep_their_own_words(void **state)
{
    (void)state;
    const char *gap = ucs_status_string((ucs_status_t)-26);
    const char *lowest = ucs_status_string((ucs_status_t)INT8_MIN);
    const char *highest = ucs_status_string((ucs_status_t)INT8_MAX);
    assert_string_equal(gap, "Unknown error -26");
    assert_string_equal(lowest, "Unknown error -128");
    assert_string_equal(highest, "Unknown error 127");
}

static void tables_name_every_value(void **state)
{
    (void)state;
    ucs_memory_type_t type;
    ucs_memory_type_for_each(type)
    {
        assert_non_null(ucs_memory_type_names[type]);
        assert_non_null(ucs_memory_type_descs[type]);
    }
    for (int level = 0; level < UCS_LOG_LEVEL_LAST; level++)
        assert_non_null(ucs_log_level_names[level]);

    assert_null(ucs_log_level_names[UCS_LOG_LEVEL_LAST]);
    assert_string_equal(ucs_log_level_names[UCS_LOG_LEVEL_TRACE_REQ], "REQ");
    assert_string_equal(ucs_memory_type_names[UCS_MEMORY_TYPE_CUDA_MANAGED], "cuda-managed");
    assert_string_equal(ucs_thread_mode_names[UCS_THREAD_MODE_MULTI], "multi");
    assert_string_equal(ucs_async_mode_names[UCS_ASYNC_MODE_POLL], "poll");
}

static void copies_are_cut_and_terminated(void **state)
{
    (void)state;
    char text[4] = "old";
    assert_string_equal(ucs_strncpy_safe(text, "new", 0), "old");
    assert_string_equal(ucs_strncpy_safe(text, "longer", sizeof text), "lon");
    assert_string_equal(ucs_strncpy_safe(text, "a", sizeof text), "a");
}

static void words_are_cut_off_a_string(void **state)
{
    (void)state;
    char three[] = "mlx5_0::rest", one[] = "alone", *first, *second;
    assert_string_equal(ucs_string_split(three, ":", 2, &first, &second), "rest");
    assert_string_equal(first, "mlx5_0");
    assert_string_equal(second, "");
    assert_null(ucs_string_split(one, ":", 2, &first, &second));
    assert_string_equal(first, "alone");
    assert_null(second);
}

static void sizes_are_written_and_read_back(void **state)
{
    (void)state;
    static const struct {
        size_t bytes;
        const char *text;
    } sizes[] = {
        {0, "0"},
        {1536, "1536"},
        {2048, "2K"},
        {3UL << 30, "3G"},
        {1UL << 63, "8E"},
        {UCS_MEMUNITS_AUTO, "auto"},
        {UCS_MEMUNITS_INF, "inf"},
    };
    char text[64];
    for (size_t i = 0; i < ucs_static_array_size(sizes); i++) {
        size_t bytes;
        assert_string_equal(ucs_memunits_to_str(sizes[i].bytes, text, sizeof text), sizes[i].text);
        assert_int_equal(ucs_str_to_memunits(text, &bytes), UCS_OK);
        assert_int_equal(bytes, sizes[i].bytes);
    }
    assert_string_equal(ucs_memunits_range_str(1024, SIZE_MAX, text, sizeof text), "1K..inf");
    assert_string_equal(ucs_memunits_range_str(5, 5, text, sizeof text), "5");
}

static void malformed_sizes_change_nothing(void **state)
{
    (void)state;
    static const char *const malformed[] = {"",   "k",    "-1",  "1.5k",
                                            "5x", "5kbb", "16E", "99999999999999999999"};
    size_t bytes;
    assert_int_equal(ucs_str_to_memunits(" 5kB", &bytes), UCS_OK);
    for (size_t i = 0; i < ucs_static_array_size(malformed); i++)
        assert_int_equal(ucs_str_to_memunits(malformed[i], &bytes), UCS_ERR_INVALID_PARAM);
    assert_int_equal(bytes, 5 * 1024);
}

static void a_component_logs_at_its_own_level(void **state)
{
    (void)state;
    char path[] = "/tmp/ferrule-log-XXXXXX";
    int file = mkstemp(path);
    assert_true(file >= 0);
    setenv("UCX_LOG_FILE", path, 1);

    ucs_log_component_config_t component = {.log_level = UCS_LOG_LEVEL_DEBUG, .name = "CLIENT"};
    ucs_log_component(UCS_LOG_LEVEL_DEBUG, &component, "shown %d", 42);
    ucs_log_component(UCS_LOG_LEVEL_TRACE, &component, "hidden");

    char log[512] = "";
    ssize_t length = read(file, log, sizeof log - 1);
    close(file);
    unlink(path);
    assert_true(length > 0);
    assert_non_null(strstr(log, "DEBUG: CLIENT utilities.c:"));
    assert_non_null(strstr(log, "shown 42\n"));
    assert_null(strstr(log, "hidden"));
}

static void a_failed_assertion_is_logged_and_left_to_its_caller(void **state)
{
    (void)state;
    assert_true(ucs_log_get_buffer_size() >= 256);
    ucs_log_fatal_error("%d is not %d", 1, 2);
    ucs_log_flush();
    expect_log(1, "FATAL: 1 is not 2");
}

static void profiling_starts_only_if_it_is_off(void **state)
{
    (void)state;
    void *context;
    assert_int_equal(ucs_profile_init(0, "file", 4096, &context), UCS_OK);
    ucs_profile_cleanup(context);
    assert_int_equal(ucs_profile_init(1, "file", 4096, &context), UCS_ERR_UNSUPPORTED);
    expect_log(1, "ERROR: profiling is unsupported");
}

static void the_processes_of_a_host_agree_on_its_id(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    uint64_t id = ucs_get_system_id(), childs_id = 0;
    if (child == 0)
        _exit(write(ends[1], &id, sizeof id) < 0);
    close(ends[1]);
    assert_int_equal(read(ends[0], &childs_id, sizeof id), sizeof id);
    close(ends[0]);
    waitpid(child, NULL, 0);
    assert_true(id != 0 && id == childs_id);
}

static void a_program_may_announce_hooks_itself(void **state)
{
    (void)state;
    ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    assert_null(dlerror());
    assert_int_equal(ucm_test_external_events(UCM_EVENT_VM_UNMAPPED), UCS_OK);
    assert_int_equal(ucm_test_events(UCM_EVENT_VM_UNMAPPED), UCS_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statuses_have_the_words_that_clients_match),
        cmocka_unit_test(unknown_statuses_keep_their_own_words),
        cmocka_unit_test(tables_name_every_value),
        cmocka_unit_test(copies_are_cut_and_terminated),
        cmocka_unit_test(words_are_cut_off_a_string),
        cmocka_unit_test(sizes_are_written_and_read_back),
        cmocka_unit_test(malformed_sizes_change_nothing),
        cmocka_unit_test(a_component_logs_at_its_own_level),
        LOGGED_TEST(a_failed_assertion_is_logged_and_left_to_its_caller),
        LOGGED_TEST(profiling_starts_only_if_it_is_off),
        cmocka_unit_test(the_processes_of_a_host_agree_on_its_id),
        cmocka_unit_test(a_program_may_announce_hooks_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
