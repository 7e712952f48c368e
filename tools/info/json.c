/* The report for programs. It uses no JSON library, since the command builds with libc alone. */
#include "info.h"
#include "text.h"

#include <stdbool.h>
#include <stdio.h>

static void print_member(const char *before, const char *name, const char *value)
{
    printf("%s\"%s\": ", before, name);
    text_print_json(stdout, value);
}

static void start_element(bool *first)
{
    fputs(*first ? "\n    " : ",\n    ", stdout);
    *first = false;
}

static void print_file(const char *path, void *first)
{
    start_element(first);
    text_print_json(stdout, path);
}

static void print_device(const ferrule_device_t *device, void *first)
{
    start_element(first);
    print_member("{", "transport", device->transport);
    print_member(", ", "device", device->device);
    print_member(", ", "type", device->type);
    printf(", \"usable\": %s", device->usable ? "true" : "false");
    print_member(", ", "detail", device->detail);
    putchar('}');
}

ucs_status_t info_print_json(const ucp_config_t *config, const info_folders *folders)
{
    print_member("{\n  ", "version", ferrule_version());
    print_member(",\n  ", "interface", ucp_get_version_string());
    print_member(",\n  ", "libdir", folders->libdir);
    print_member(",\n  ", "ucx_prefix", folders->ucx_prefix);

    fputs(",\n  \"loaded\": [", stdout);
    info_list_loaded_files(print_file, &(bool){true});

    fputs("\n  ],\n  \"devices\": [", stdout);
    ucs_status_t status = ferrule_list_devices(config, print_device, &(bool){true});
    fputs("\n  ]\n}\n", stdout);
    return status;
}
