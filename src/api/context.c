#include <dlfcn.h>
#include <ferrule/ferrule.h>
#include <inttypes.h>
#include <stdlib.h>

#include "api/call.h"
#include "api/config.h"

#define SUPPORTED_FEATURES                                                       \
    (UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | \
     UCP_FEATURE_WAKEUP | UCP_FEATURE_STREAM | UCP_FEATURE_AM)

/* Accepted, since clients request them in case they exist. The calls that need them then fail. */
#define HARDWARE_FEATURES (UCP_FEATURE_EXPORTED_MEMH | UCP_FEATURE_DEVICE)

#define LARGEST_REQUEST (16 * FR_MIB)

static ucs_status_t check_version(unsigned major, unsigned minor, uint64_t features)
{
    uint64_t unknown = features & ~(uint64_t)(SUPPORTED_FEATURES | HARDWARE_FEATURES);
    if (major == UCP_API_MAJOR && !unknown)
        return UCS_OK;
    char detail[64] = "";
    if (major == UCP_API_MAJOR)
        snprintf(detail, sizeof detail, " and asks for unknown features (0x%" PRIx64 ")", unknown);
    return fr_fail(UCS_ERR_UNSUPPORTED,
                   "the program was built for UCP %u.%u%s, but %s (Ferrule %s) offers UCP %d.%d",
                   major, minor, detail, ferrule_library_path(), ferrule_version(), UCP_API_MAJOR,
                   UCP_API_MINOR);
}

static ucs_status_t open_resources(fr_context *context, const ucp_config_t *config, bool thorough)
{
    ucs_status_t status = config ? fr_settings_copy(&context->settings, &config->settings)
                                 : fr_settings_read(&context->settings, NULL, NULL);
    if (status != UCS_OK)
        return status;
    fr_log_configure(context->settings.log_level, context->settings.log_file);
    status = fr_resources_survey(&context->resources, &context->settings, thorough);
    if (status == UCS_OK)
        fr_memory_init(&context->memory, &context->settings);
    else
        fr_settings_release(&context->settings);
    return status;
}

static void close_resources(fr_context *context)
{
    fr_memory_fini(&context->memory);
    fr_resources_fini(&context->resources);
    fr_settings_release(&context->settings);
}

static void take_params(fr_context *context, const ucp_params_t *params)
{
    static atomic_uint contexts_made;
    context->features = params->features;
    context->request_size = FR_FIELD(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0);
    context->request_init = FR_FIELD(params, UCP_PARAM_FIELD_REQUEST_INIT, request_init, NULL);
    context->request_cleanup =
        FR_FIELD(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, request_cleanup, NULL);
    context->shared_by_threads =
        FR_FIELD(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED, mt_workers_shared, 0);
    context->tag_sender_mask =
        FR_FIELD(params, UCP_PARAM_FIELD_TAG_SENDER_MASK, tag_sender_mask, 0);
    const char *name = FR_FIELD(params, UCP_PARAM_FIELD_NAME, name, NULL);
    if (name)
        snprintf(context->name, sizeof context->name, "%s", name);
    else
        snprintf(context->name, sizeof context->name, "ucp_context_%u", contexts_made++);
}

/* Tags can be explained only to somebody who knows whose they are. */
static void identify_client(fr_context *context, const void *caller)
{
    Dl_info info;
    if (dladdr(caller, &info) && info.dli_fname)
        snprintf(context->client, sizeof context->client, "%s", basename(info.dli_fname));
    context->launcher = fr_launcher_find();
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p)
{
    FR_REQUIRE(params && context_p, "ucp_init was given a null pointer");
    /* Under another major version, even the parameters' layout is unknown. */
    uint64_t features = api_major_version == UCP_API_MAJOR
                            ? FR_FIELD(params, UCP_PARAM_FIELD_FEATURES, features, 0)
                            : 0;
    ucs_status_t status = check_version(api_major_version, api_minor_version, features);
    if (status != UCS_OK)
        return status;
    FR_REQUIRE(features, "ucp_init needs UCP_PARAM_FIELD_FEATURES with at least one feature");
    FR_REQUIRE(FR_FIELD(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0) <= LARGEST_REQUEST,
               "a request_size of %zu is over the limit of 16 MiB", params->request_size);

    fr_context *context = calloc(1, sizeof *context);
    if (!context)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a context");
    status = open_resources(context, config, false);
    if (status == UCS_OK) {
        status = fr_resources_check(&context->resources, &context->settings);
        if (status != UCS_OK)
            close_resources(context);
    }
    if (status != UCS_OK) {
        free(context);
        return status;
    }
    take_params(context, params);
    identify_client(context, __builtin_return_address(0));
    fr_memory_check(&context->memory);
    fr_fd_watch_forks();
    context->generation = fr_fork_generation;
    context->holders = 1;
    fr_region_table_init(&context->regions,
                         (features & UCP_FEATURE_RMA) && context->resources.shares_memory);
    *context_p = context;
    return UCS_OK;
}

void fr_call_release_context(fr_context *context)
{
    if (--context->holders == 0) {
        close_resources(context);
        free(context);
    }
}

/* Does nothing in a forked child, where it would release regions that the parent still shares. */
void ucp_cleanup(ucp_context_h context)
{
    if (!context || context->generation != fr_fork_generation)
        return;
    fr_region_table_fini(&context->regions);
    fr_call_release_context(context);
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr)
{
    FR_REQUIRE(context && attr, "ucp_context_query was given a null pointer");
    if (attr->field_mask & UCP_ATTR_FIELD_REQUEST_SIZE)
        attr->request_size = FR_REQUEST_SIZE;
    if (attr->field_mask & UCP_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode =
            context->shared_by_threads ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
    if (attr->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES)
        attr->memory_types = fr_memory_types(&context->memory);
    if (attr->field_mask & UCP_ATTR_FIELD_NAME)
        memcpy(attr->name, context->name, sizeof attr->name);
    if (attr->field_mask & UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE)
        attr->device_counter_size = sizeof(uint64_t);
    return UCS_OK;
}

ucs_status_t ferrule_list_devices(const ucp_config_t *config, ferrule_device_visitor_t visit,
                                  void *arg)
{
    FR_REQUIRE(visit, "ferrule_list_devices needs a visitor");
    fr_context context;
    ucs_status_t status = open_resources(&context, config, true);
    if (status == UCS_OK) {
        fr_resources_list(&context.resources, visit, arg);
        fr_memory_list_devices(&context.memory, visit, arg);
        close_resources(&context);
    }
    return status;
}
