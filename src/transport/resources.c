#include "base/log.h"
#include "transport/transport.h"

const fr_transport_ops *const fr_transport_table[FR_TRANSPORT_COUNT] = {
    &fr_self_transport, &fr_shm_transport, &fr_tcp_transport, &fr_ofi_transport};

unsigned fr_transport_index(const fr_transport_ops *ops)
{
    unsigned index = 0;
    while (fr_transport_table[index] != ops)
        index++;
    return index;
}

ucs_status_t fr_resources_survey(fr_resources *resources, const fr_settings *settings,
                                 bool thorough)
{
    *resources = (fr_resources){.listed = settings->transports, .thorough = thorough};
    ucs_status_t status = fr_network_survey(&resources->network, settings);
    if (status != UCS_OK)
        return status;
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT && status == UCS_OK; i++)
        status = fr_transport_table[i]->survey(resources, settings, &resources->findings[i]);
    if (status != UCS_OK)
        fr_resources_fini(resources);
    return status;
}

void fr_resources_fini(fr_resources *resources)
{
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (fr_transport_table[i]->release)
            fr_transport_table[i]->release(&resources->findings[i]);
    }
    fr_network_fini(&resources->network);
}

const char *fr_obstacles_text(const char *const obstacles[FR_TRANSPORT_COUNT],
                              char text[FR_OBSTACLES_TEXT])
{
    size_t length = 0;
    text[0] = '\0';
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT && length < FR_OBSTACLES_TEXT; i++) {
        if (obstacles[i])
            length +=
                (size_t)snprintf(text + length, FR_OBSTACLES_TEXT - length, "%s%s: %s",
                                 length ? "; " : "", fr_transport_table[i]->name, obstacles[i]);
    }
    return text;
}

ucs_status_t fr_resources_check(const fr_resources *resources, const fr_settings *settings)
{
    const char *obstacles[FR_TRANSPORT_COUNT];
    bool usable = false;
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        obstacles[i] = resources->findings[i].obstacle;
        usable |= !obstacles[i];
    }
    char text[FR_OBSTACLES_TEXT];
    if (!usable)
        return fr_fail(UCS_ERR_NO_DEVICE, "no transport is usable with UCX_TLS=%s (%s)",
                       fr_settings_text(settings, "TLS"), fr_obstacles_text(obstacles, text));
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (fr_transport_table[i]->warn)
            fr_transport_table[i]->warn(resources, settings, &resources->findings[i]);
    }
    return UCS_OK;
}

void fr_list_device(ferrule_device_t device, const char *obstacle, ferrule_device_visitor_t visit,
                    void *arg)
{
    device.usable = !obstacle;
    if (obstacle)
        device.detail = obstacle;
    visit(&device, arg);
}

void fr_resources_list(const fr_resources *resources, ferrule_device_visitor_t visit, void *arg)
{
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++)
        fr_transport_table[i]->list_devices(resources, &resources->findings[i], visit, arg);
}
