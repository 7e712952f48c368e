/* The edges of the interface: masked fields, versions, bad parameters, queries and printing. */
#include "messages.h"

#include <regex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/*
 * Each structure here ends at a forbidden page, just after its last masked field, and its other
 * fields hold rubbish.
 */
TEST(only_masked_fields_are_read, .apart = true, .bare = true)
{
    ucp_params_t *params = cut_after(ucp_params_t, features);
    params->field_mask = UCP_PARAM_FIELD_FEATURES;
    params->features = UCP_FEATURE_TAG;
    check_ok(ucp_init(params, NULL, &me->context));

    ucp_worker_params_t *worker_params = cut_after(ucp_worker_params_t, field_mask);
    worker_params->field_mask = 0;
    check_ok(ucp_worker_create(me->context, worker_params, &me->worker));
    exchange_addresses(me);

    ucp_ep_params_t *ep_params = cut_after(ucp_ep_params_t, address);
    ep_params->field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    ep_params->address = me->addresses[me->peer];
    ucp_ep_h ep;
    check_ok(ucp_ep_create(me->worker, ep_params, &ep));

    ucp_request_param_t *param = cut_after(ucp_request_param_t, op_attr_mask);
    param->op_attr_mask = 0;
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        void *buffer = blank(size);
        void *sending = ucp_tag_send_nbx(ep, pattern(size, i), size, TAG, param);
        await(me, ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, param));
        await(me, sending);
        check_pattern(buffer, size, i);
    }
    await(me, ucp_ep_flush_nbx(ep, param));
    await(me, ucp_worker_flush_nbx(me->worker, param));
    await(me, ucp_ep_close_nbx(ep, param));
}

TEST(only_masked_fields_are_written, .ranks = 1)
{
    ucp_context_attr_t *context = cut_after(ucp_context_attr_t, thread_mode);
    context->field_mask = UCP_ATTR_FIELD_THREAD_MODE;
    check_ok(ucp_context_query(me->context, context));
    check_equal(context->thread_mode, UCS_THREAD_MODE_SINGLE);
    check_untouched(&context->request_size, sizeof context->request_size);

    ucp_worker_attr_t *worker = cut_after(ucp_worker_attr_t, address_length);
    worker->field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check_ok(ucp_worker_query(me->worker, worker));
    check_untouched(&worker->thread_mode, sizeof worker->thread_mode);
    check_untouched(&worker->address_flags, sizeof worker->address_flags);
    ucp_worker_release_address(me->worker, worker->address);

    ucp_ep_attr_t *ep = cut_after(ucp_ep_attr_t, name);
    ep->field_mask = UCP_EP_ATTR_FIELD_NAME;
    check_ok(ucp_ep_query(me->ep, ep));
    check(memchr(ep->name, '\0', sizeof ep->name));

    ucp_lib_attr_t *library = cut_after(ucp_lib_attr_t, field_mask);
    library->field_mask = 0;
    check_ok(ucp_lib_query(library));
}

TEST(transport_entries_follow_the_callers_size)
{
    const size_t sizes[] = {sizeof(char *), sizeof(ucp_transport_entry_t), 40};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        ucp_transport_entry_t *entry = guarded(sizes[i]);
        ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                              .transports = {entry, 1, sizes[i]}};
        check_ok(ucp_ep_query(me->ep, &attr));
        check_equal(attr.transports.num_entries, 1);
        check_text(entry->transport_name, me->variant->transport);
        if (sizes[i] >= sizeof *entry) {
            bool is_card = strncmp(entry->device_name, "rxe", 3) == 0 && me->variant->fabric;
            if (!is_card)
                check_text(entry->device_name, is_in_memory(me->variant) ? "memory" : "lo");
            check_untouched(entry + 1, sizes[i] - sizeof *entry);
        }
    }
}

/* Open MPI adds its flag to a field that it never initialised. */
TEST(unknown_worker_flags_are_ignored, .ranks = 1, .bare = true)
{
    me->context = create_context(UCP_FEATURE_TAG);
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS, .flags = UINT64_MAX};
    check_ok(ucp_worker_create(me->context, &params, &me->worker));
    check(is_pending(ucp_tag_recv_nbx(me->worker, NULL, 0, TAG, EXACT, &no_options)));
}

TEST(version_is_1_22, .ranks = 1, .bare = true)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    check_equal(major, 1);
    check_equal(minor, 22);
    char text[32];
    snprintf(text, sizeof text, "%u.%u.%u", major, minor, release);
    check_text(ucp_get_version_string(), text);
}

TEST(older_clients_are_welcome, .ranks = 1, .bare = true)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    for (unsigned minor = 9; minor <= 22; minor++) {
        check_ok(ucp_init_version(1, minor, &params, NULL, &me->context));
        shut_down(me);
    }
}

TEST(every_thread_mode_is_granted, .ranks = 1)
{
    ucp_lib_attr_t library = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    check_ok(ucp_lib_query(&library));
    check_equal(library.max_thread_level, UCS_THREAD_MODE_MULTI);

    for (ucs_thread_mode_t mode = 0; mode < UCS_THREAD_MODE_LAST; mode++) {
        ucp_worker_h worker = create_worker(me->context, mode);
        ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
        check_ok(ucp_worker_query(worker, &attr));
        check_equal(attr.thread_mode, mode);
        ucp_worker_destroy(worker);
    }
}

TEST(names_and_user_data_come_back, .ranks = 1, .bare = true)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
                           .features = UCP_FEATURE_TAG,
                           .name = "a name that is too long for the space it is given"};
    check_ok(ucp_init(&params, NULL, &me->context));
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_MEMORY_TYPES};
    check_ok(ucp_context_query(me->context, &context));
    check_text(context.name, "a name that is too long for the");
    check(context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));

    ucp_worker_params_t worker_params = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME, .name = "bee"};
    check_ok(ucp_worker_create(me->context, &worker_params, &me->worker));
    ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME |
                                              UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING};
    check_ok(ucp_worker_query(me->worker, &worker));
    check_text(worker.name, "bee");
    check(worker.max_debug_string > 0);

    exchange_addresses(me);
    ucp_ep_params_t ep_params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_USER_DATA,
        .address = me->addresses[0],
        .user_data = &params,
    };
    check_ok(ucp_ep_create(me->worker, &ep_params, &me->ep));
    ucp_ep_attr_t ep = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};
    check_ok(ucp_ep_query(me->ep, &ep));
    check(ep.user_data == &params);
}

static bool matches(const char *line, const char *expression)
{
    regex_t compiled;
    check(regcomp(&compiled, expression, REG_EXTENDED | REG_NOSUB) == 0);
    bool found = regexec(&compiled, line, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

/* Open MPI and ucx-py both choose their transports from these lines. */
TEST(context_lists_its_resources)
{
    printout output;
    ucp_context_print_info(me->context, begin_printout(&output));
    char *rest_of_text = end_printout(&output);

    char wanted[32];
    snprintf(wanted, sizeof wanted, " %s/", me->variant->transport);
    bool listed = false;
    for (char *line; (line = strsep(&rest_of_text, "\n"));) {
        note("%s", line);
        check(strlen(line) < 127);
        if (!strstr(line, "resource"))
            continue;
        check(matches(line, "^# +resource +[0-9]+ +: +md +[0-9]+ +dev +[0-9]+ +flags +-- +"
                            "[a-z_]+/[^ ]+$"));
        listed |= strstr(line, wanted) != NULL;
    }
    check(listed);
}

TEST(worker_and_endpoint_describe_themselves)
{
    printout output;
    ucp_worker_print_info(me->worker, begin_printout(&output));
    check_contains(end_printout(&output), "worker");
    ucp_ep_print_info(me->ep, begin_printout(&output));
    check_contains(end_printout(&output), me->variant->transport);
}

TEST(estimated_time_grows_with_size)
{
    double times[2];
    for (size_t i = 0; i < LENGTH(times); i++) {
        ucp_ep_evaluate_perf_param_t param = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, i ? LARGE : 8};
        ucp_ep_evaluate_perf_attr_t attr = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
        check_ok(ucp_ep_evaluate_perf(me->ep, &param, &attr));
        times[i] = attr.estimated_time;
    }
    check(0 < times[0] && times[0] < times[1] && times[1] < 1);
}

TEST(configuration_chooses_the_transport, .apart = true, .bare = true)
{
    ucp_config_t *config;
    check_ok(ucp_config_read(NULL, NULL, &config));
    check_ok(ucp_config_modify(config, "TLS", "tcp"));
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    if (me->variant->fabric)
        setenv("UCX_TLS", "ofi,tcp", 1);
    check_ok(ucp_init(&params, me->rank == SENDER ? config : NULL, &me->context));
    ucp_config_release(config);

    me->worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    exchange_addresses(me);
    ucp_ep_h ep = connect_to(me, me->peer);
    check_transport(ep, "tcp");
    transfer sending = start_send(ep, LARGE, TAG);
    expect_message(me, LARGE, TAG);
    finish_send(me, sending);
    close_endpoint(me, ep, 0);
}

TEST(signal_handlers_are_left_alone, .ranks = 1, .bare = true)
{
    static struct sigaction before[NSIG];
    for (int number = 1; number < SIGRTMIN; number++)
        sigaction(number, NULL, &before[number]);
    open_worker(me);
    for (int number = 1; number < SIGRTMIN; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        check(after.sa_handler == before[number].sa_handler);
    }
}

/* Bad input gets an error and a message, and harms nothing. */
#define check_refused(status, expected) (check_status(status, expected), check(*take_output()))

TEST(worker_needs_a_known_thread_mode, .ranks = 1)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_LAST};
    ucp_worker_h worker;
    check_refused(ucp_worker_create(me->context, &params, &worker), UCS_ERR_INVALID_PARAM);
}

TEST(endpoint_needs_a_real_address, .ranks = 1)
{
    ucp_ep_h ep;
    ucp_ep_params_t params = {.field_mask = 0, .address = me->addresses[0]};
    check_refused(ucp_ep_create(me->worker, &params, &ep), UCS_ERR_INVALID_PARAM);

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    const void *rubbish[] = {scratch(KIB), blank(KIB), pattern(KIB, 1), NULL};
    for (size_t i = 0; i < LENGTH(rubbish); i++) {
        params.address = rubbish[i];
        check(ucp_ep_create(me->worker, &params, &ep) != UCS_OK);
        check(*take_output());
    }
}

static void use_disjoint_transports(role *me)
{
    setenv("UCX_TLS", me->rank == SENDER ? "tcp" : "posix", 1);
}

TEST(peer_with_no_common_transport_is_unreachable, .apart = true, .unconnected = true,
     .setup = use_disjoint_transports)
{
    ucp_ep_h ep;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = me->addresses[me->peer]};
    check_refused(ucp_ep_create(me->worker, &params, &ep), UCS_ERR_UNREACHABLE);
}

TEST(tags_need_their_feature, .ranks = 1, .features = UCP_FEATURE_AM)
{
    check_refused(UCS_PTR_STATUS(ucp_tag_send_nbx(me->ep, NULL, 0, TAG, &no_options)),
                  UCS_ERR_INVALID_PARAM);
    check_refused(UCS_PTR_STATUS(ucp_tag_recv_nbx(me->worker, NULL, 0, TAG, EXACT, &no_options)),
                  UCS_ERR_INVALID_PARAM);
}

TEST(unknown_datatype_is_refused, .ranks = 1)
{
    char byte = 0;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = UCP_DATATYPE_STRIDED};
    check(UCS_PTR_IS_ERR(ucp_tag_send_nbx(me->ep, &byte, 1, TAG, &param)));
    check(*take_output());
    check(UCS_PTR_IS_ERR(ucp_tag_recv_nbx(me->worker, &byte, 1, TAG, EXACT, &param)));
    check(*take_output());

    transfer sending = start_send(me->ep, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    finish_send(me, sending);
}

TEST(status_strings_are_those_that_clients_match, .ranks = 1, .bare = true)
{
    check_text(ucs_status_string(UCS_OK), "Success");
    check_text(ucs_status_string(UCS_ERR_UNREACHABLE), "Destination is unreachable");
    check_text(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    check_text(ucs_status_string(UCS_ERR_MESSAGE_TRUNCATED), "Message truncated");
}
