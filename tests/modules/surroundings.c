#include "surroundings.h"

#include "messages.h"
#include "sandbox.h"

#include <ferrule/ferrule.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void pretend_hardware(const char *device)
{
    cover_folder("/sys/class", "size=64k", false);
    if (device)
        shell("mkdir -p /sys/class/infiniband/%s", device);
}

static int has_name(struct dl_phdr_info *object, size_t size, void *name)
{
    (void)size;
    return strstr(object->dlpi_name, name) != NULL;
}

bool is_mapped(const char *file_name)
{
    return dl_iterate_phdr(has_name, (void *)file_name);
}

typedef struct {
    const char *transport;
    char text[1024];
} description;

static void describe(const ferrule_device_t *device, void *arg)
{
    description *wanted = arg;
    if (!wanted->text[0] && strcmp(device->transport, wanted->transport) == 0)
        snprintf(wanted->text, sizeof wanted->text, "%s: %s",
                 device->usable ? "usable" : "unusable", device->detail);
}

const char *describe_transport(const char *transport)
{
    description *wanted = memset(scratch(sizeof *wanted), 0, sizeof *wanted);
    wanted->transport = transport;
    check_ok(ferrule_list_devices(NULL, describe, wanted));
    return wanted->text;
}

void connect_and_exchange(role *me, const char *transport)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_transport(me->ep, transport);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

bool agree(role *me, bool answer)
{
    if (me->rank != 0)
        return hear_value(me, 0);
    tell_value(me, 1, answer);
    return answer;
}

static uint64_t hash(const void *data, size_t length)
{
    uint64_t sum = 0;
    for (const unsigned char *byte = data; length--; byte++)
        sum = (sum + *byte) * 0x100000001b3;
    return sum;
}

static int hash_libc_code(struct dl_phdr_info *object, size_t size, void *sum)
{
    (void)size;
    for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "libc.so"); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
            *(uint64_t *)sum +=
                hash((void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz);
    }
    return 0;
}

process_state observe_process(void)
{
    process_state state = {0};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            state.handlers[number] = action.sa_handler;
    }
    dl_iterate_phdr(hash_libc_code, &state.libc_code);
    check(state.libc_code);
    for (char **variable = environ; *variable; variable++)
        state.environment += hash(*variable, strlen(*variable));
    return state;
}

void check_process(const process_state *before)
{
    process_state now = observe_process();
    for (int number = 1; number < NSIG; number++)
        check(now.handlers[number] == before->handlers[number]);
    check_equal(now.libc_code, before->libc_code);
    check_equal(now.environment, before->environment);
}
