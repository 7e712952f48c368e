#include "transport/ofi/choice.h"

#include <dirent.h>

#include "base/footprint.h"

/* Counts the devices of one of the kernel's classes, and those that UCX_NET_DEVICES admits. */
static void count_devices(const char *class, const char *wanted, unsigned *present,
                          unsigned *admitted)
{
    DIR *folder = opendir(class);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') {
            ++*present;
            *admitted += fr_settings_allow_device(wanted, entry->d_name);
        }
    }
    closedir(folder);
}

static const char *reason_not_to_look(const fr_settings *settings)
{
    if (!(settings->transports & FR_TLS_FABRIC))
        return "left out by UCX_TLS";
    if (settings->transports & FR_TLS_OFI)
        return NULL;
    unsigned present = 0, admitted = 0;
    count_devices("/sys/class/infiniband", settings->net_devices, &present, &admitted);
    count_devices("/sys/class/cxi", settings->net_devices, &present, &admitted);
    return admitted ? NULL : present ? "left out by UCX_NET_DEVICES" : "there is no RDMA device";
}

void fr_ofi_choose(fr_ofi_choice *choice, const fr_settings *settings)
{
    *choice = (fr_ofi_choice){0};
    const char *reason = reason_not_to_look(settings);
    snprintf(choice->obstacle, sizeof choice->obstacle, "%s", reason ? reason : "out of memory");
    if (reason)
        return;

    choice->ops =
        fr_module_load("ofi", settings->module_dir, FR_FABRIC_INTERFACE, choice->obstacle);
    fr_fabric_wish wish = {.software = settings->transports & FR_TLS_OFI,
                           .strict = settings->ofi_strict,
                           .device_memory = settings->transports & FR_TLS_CUDA,
                           .devices = settings->net_devices,
                           .allows = fr_settings_allow_device};
    fr_footprint *before = choice->ops ? fr_footprint_take() : NULL;
    if (before) {
        choice->provider =
            choice->ops->choose(&wish, &choice->traits, choice->obstacle, sizeof choice->obstacle);
        fr_footprint_restore(before);
    }
    choice->disappointed = !choice->provider;
}

void fr_ofi_choice_fini(fr_ofi_choice *choice)
{
    if (choice->provider)
        choice->ops->release(choice->provider);
}
