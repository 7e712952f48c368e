/* The report for people. */
#include "info.h"
#include "libraries.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    file_visitor visit;
    void *arg;
} file_walk;

static int visit_object(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size;
    const file_walk *walk = arg;
    if (library_replacing(object->dlpi_name, false)) {
        char *resolved = realpath(object->dlpi_name, NULL);
        walk->visit(resolved ? resolved : object->dlpi_name, walk->arg);
        free(resolved);
    }
    return 0;
}

void info_list_loaded_files(file_visitor visit, void *arg)
{
    dl_iterate_phdr(visit_object, &(file_walk){visit, arg});
}

static void print_file(const char *path, void *arg)
{
    (void)arg;
    printf("Loaded:     %s\n", path);
}

static void print_row(const char *transport, const char *device, const char *type,
                      const char *state, const char *detail)
{
    printf("%-10s %-15s %-11s %s%s%s\n", transport, device, type, state, *detail ? ": " : "",
           detail);
}

static void print_device(const ferrule_device_t *device, void *arg)
{
    (void)arg;
    print_row(device->transport, device->device, device->type,
              device->usable ? "usable" : "unusable", device->detail);
}

ucs_status_t info_print_summary(const ucp_config_t *config, const info_folders *folders)
{
    printf("Ferrule %s, with the interface of UCX %s\n\n", ferrule_version(),
           ucp_get_version_string());
    printf("Libraries:  %s\n", folders->libdir);
    printf("UCX prefix: %s\n", folders->ucx_prefix);
    info_list_loaded_files(print_file, NULL);
    putchar('\n');
    print_row("Transport", "Device", "Type", "State", "");
    return ferrule_list_devices(config, print_device, NULL);
}

static void print_module(const ferrule_module_t *module, void *arg)
{
    (void)arg;
    printf("%-6s %s: %s\n", module->name, module->loaded ? "loads" : "does not load",
           module->detail);
}

ucs_status_t info_print_modules(const ucp_config_t *config)
{
    return ferrule_try_modules(config, print_module, NULL);
}
