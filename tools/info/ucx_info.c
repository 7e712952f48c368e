/* The reports that scripts take from ucx_info, with the labels that they search for. */
#include "info.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void info_print_version(void)
{
    printf("# Library version: %s\n", ucp_get_version_string());
    printf("# Library path: %s\n", ferrule_library_path());
    printf("# API headers version: %d.%d.0\n", UCP_API_MAJOR, UCP_API_MINOR);
    printf("# Ferrule version: %s\n", ferrule_version());
}

static void print_field(const char *label, const char *value)
{
    printf("# %14s: %s\n", label, value);
}

static void print_device(const ferrule_device_t *device, void *transport)
{
    if (transport && strcmp(device->transport, transport) != 0)
        return;

    /* Scripts take every "Transport:" and "Device:" line for something that they can use. */
    if (!device->usable) {
        printf("#\n# Unusable: %s/%s (%s)\n", device->transport, device->device, device->detail);
        return;
    }
    printf("#\n# Memory domain: %s\n#     Component: %s\n#\n", device->transport,
           device->transport);
    print_field("Transport", device->transport);
    print_field("Device", device->device);
    print_field("Type", device->type);
    if (*device->detail)
        print_field("Detail", device->detail);
}

ucs_status_t info_print_devices(const ucp_config_t *config, const char *transport)
{
    return ferrule_list_devices(config, print_device, (void *)transport);
}

/* The length of the name if `line` is NAME=VALUE, perhaps commented out; otherwise zero. */
static size_t setting_name(const char *line, const char **name)
{
    *name = line + strspn(line, "# ");
    size_t length = 0;
    while (isupper((unsigned char)(*name)[length]) || isdigit((unsigned char)(*name)[length]) ||
           (*name)[length] == '_')
        length++;
    return (*name)[length] == '=' ? length : 0;
}

/* Each setting owns the comment lines that precede it. */
static void print_matching(const char *listing, const char *filter)
{
    const char *entry = listing;
    for (const char *line = listing, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *name;
        size_t length = setting_name(line, &name);
        if (length == 0)
            continue;
        if (memmem(name, length, filter, strlen(filter)))
            fwrite(entry, 1, (size_t)(end + 1 - entry), stdout);
        entry = end + 1;
    }
}

ucs_status_t info_print_settings(const ucp_config_t *config, ucs_config_print_flags_t flags,
                                 const char *filter)
{
    if (!filter) {
        ucp_config_print(config, stdout, "Ferrule's settings", flags);
        return UCS_OK;
    }

    char *listing = NULL;
    size_t size;
    FILE *stream = open_memstream(&listing, &size);
    if (!stream)
        return UCS_ERR_NO_MEMORY;
    ucp_config_print(config, stream, "", flags & ~UCS_CONFIG_PRINT_HEADER);
    bool complete = fclose(stream) == 0;
    if (complete)
        print_matching(listing, filter);
    free(listing);
    return complete ? UCS_OK : UCS_ERR_NO_MEMORY;
}
