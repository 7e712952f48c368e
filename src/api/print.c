/* Descriptions for people. Open MPI, ucx-py and ucxx also parse the context's resource lines. */
#include <stdlib.h>
#include <strings.h>

#include "api/call.h"
#include "base/settings/types.h"

typedef struct {
    FILE *stream;
    unsigned count;
} resource_list;

static void print_resource(const ferrule_device_t *device, void *arg)
{
    resource_list *list = arg;
    if (!device->usable)
        return;
    fprintf(list->stream, "#      resource %-2u :  md %-2u dev %-2u flags -- %s/%s\n", list->count,
            list->count, list->count, device->transport, device->device);
    list->count++;
}

void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    fprintf(stream, "#\n# UCP context\n#\n#  provided by Ferrule %s\n#\n", ferrule_version());
    resource_list list = {stream, 0};
    fr_resources_list(&context->resources, print_resource, &list);
    fr_memory_list_devices(&context->memory, print_resource, &list);
    fprintf(stream, "#\n");
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    fprintf(stream, "#\n# UCP worker '%s'\n#\n", worker->name);
    ucp_address_t *address;
    size_t length;
    if (ucp_worker_get_address(worker, &address, &length) == UCS_OK) {
        fprintf(stream, "#                 address: %zu bytes\n", length);
        free(address);
    }
    for (unsigned i = 0; i < worker->channels.transports.route_count; i++) {
        char text[FR_ROUTE_TEXT];
        fprintf(stream, "#            listening at: %s\n",
                fr_route_text(&worker->channels.transports.routes[i], text));
    }
    fprintf(stream, "#\n");
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    fprintf(stream, "#\n# UCP endpoint %s\n#\n", ep->name);
    fr_worker_lock(ep->worker);
    if (ep->contact && ep->status == UCS_OK)
        fr_ep_connect(ep);
    if (ep->channel) {
        const fr_link *link = ep->channel->link;
        size_t threshold = fr_channel_rendezvous_from(ep->channel, false);
        fprintf(stream, "#               peer: %s\n#            lane[0]: %s/%s\n", link->peer_name,
                link->caps.ucx_name, link->device);
        if (threshold != FR_INF)
            fprintf(stream, "#         rendezvous: from %zu bytes\n", threshold);
    } else {
        fprintf(stream, "#      not connected: %s\n", ucs_status_string(ep->status));
    }
    fr_worker_unlock(ep->worker);
    fprintf(stream, "#\n");
}

/* A size as in the settings, then perhaps a comma and a memory type. */
static bool parse_memory(const char *spec, uint64_t *size)
{
    const char *comma = strchrnul(spec, ',');
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)(comma - spec), spec);
    return fr_type_size_limit.parse(text, size) && (!*comma || strcasecmp(comma + 1, "host") == 0);
}

void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h region;
    if (!parse_memory(mem_spec, &params.length) ||
        ucp_mem_map(context, &params, &region) != UCS_OK) {
        fprintf(stream, "# cannot allocate '%s': expected a size of host memory, such as 4M\n",
                mem_spec);
        return;
    }
    fprintf(stream, "#\n# UCP memory allocation\n#\n#  allocated %zu bytes at address %p, %s\n#\n",
            region->length, (void *)region->address,
            region->memfd >= 0 ? "which peers on this host can map" : "private to this process");
    ucp_mem_unmap(context, region);
}
