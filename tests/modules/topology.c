#include "topology.h"

#include "sandbox.h"

#include <ferrule/ferrule.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    NODES = 3
};

static int own_core;

static int core_of(int node)
{
    return (own_core + node) % CPU_SETSIZE;
}

static void make_up_nodes(void)
{
    static const char *const distances[NODES] = {"10 32 12", "32 10 32", "12 32 10"};
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(own_core = sched_getcpu(), &cores);
    check(sched_setaffinity(0, sizeof cores, &cores) == 0);
    for (int node = 0; node < NODES; node++)
        shell("mkdir -p /sys/devices/system/node/node%1$d; cd /sys/devices/system/node/node%1$d; "
              "echo %2$d >cpulist; echo %3$s >distance; echo 0-2 >../online",
              node, core_of(node), distances[node]);
}

static void make_up_device(const char *link, int node, const char *bridges, const char *address)
{
    shell("place=/sys/devices/pci0000:%d0/%s%s; mkdir -p $place $(dirname %s); ln -s $place %s; "
          "echo %d >$place/numa_node; echo %d >$place/local_cpulist",
          node, bridges ? bridges : "", address, link, link, node, core_of(node));
}

void make_up_gpu(const char *address, int node, const char *bridges)
{
    char link[64];
    snprintf(link, sizeof link, "/sys/bus/pci/devices/%s", address);
    make_up_device(link, node, bridges, address);
}

static void make_up_card(unsigned number, const made_up_card *card)
{
    char link[64], address[32];
    snprintf(link, sizeof link, "/sys/class/infiniband/card%u/device", number);
    snprintf(address, sizeof address, "0000:c%u:00.0", number);
    make_up_device(link, card->node, card->bridges, address);
    shell("cd /sys/class/infiniband/card%1$u; mkdir -p ports/1 device/net/card%1$u; "
          "echo InfiniBand >ports/1/link_layer; echo '%2$s' >ports/1/state",
          number, card->down ? "1: DOWN" : "4: ACTIVE");
}

/* libfabric passes over an interface until the kernel has noticed its carrier. */
static void add_interfaces(const made_up_card *cards, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (!try_shell("ip link add card%1$u type veth peer name plug%1$u", i))
            skip_test("this needs the ip command, and a kernel with veth devices");
        shell("ip link set card%1$u addrgenmode none; ip link set plug%1$u addrgenmode none; "
              "ip link set card%1$u up; ip link set plug%1$u up",
              i);
        if (cards[i].subnet >= 0)
            shell("ip address add 10.2.%d.%u/24 dev card%u", cards[i].subnet, i + 1, i);
    }
    for (unsigned i = 0; i < count; i++)
        shell("until ip link show card%u | grep -q 'state UP'; do sleep 0.05; done", i);
}

void make_up_host(role *me, const made_up_card *cards, unsigned count)
{
    if (me->rank == 0) {
        enter_network_namespace();
        add_interfaces(cards, count);
    }
    idle_barrier(me);
    if (me->rank != 0)
        join_network_of(0);
    cover_folder("/sys", "size=1m", false);
    make_up_nodes();
    for (unsigned i = 0; i < count; i++)
        make_up_card(i, &cards[i]);
    idle_barrier(me);
}

int card_of(ucp_worker_h worker)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(worker, &address, &length));
    ucp_ep_h ep = create_endpoint(worker, address);
    ucp_worker_release_address(worker, address);
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {&entry, 1, sizeof entry}};
    check_ok(ucp_ep_query(ep, &attr));
    check_text(entry.transport_name, "ofi");
    check_contains(entry.device_name, "card");
    return (int)strtol(entry.device_name + strlen("card"), NULL, 10);
}

static void describe(const ferrule_device_t *device, void *stream)
{
    if (strcmp(device->transport, "ofi") != 0)
        return;
    const char *reason = strstr(device->detail, "; "); /* the provider's name varies */
    fprintf(stream, "%s: %s: %s\n", device->device, device->usable ? "usable" : "unusable",
            device->usable && reason ? reason + 2 : device->detail);
}

const char *describe_cards(void)
{
    printout output;
    check_ok(ferrule_list_devices(NULL, describe, begin_printout(&output)));
    return end_printout(&output);
}
