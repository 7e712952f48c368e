#include "transport/ofi/cards.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/system.h"

#define NODES "/sys/devices/system/node"

enum {
    SYSFS_TEXT = 4096,
    DEEPEST_BUS = 32,
    FARTHEST = 256, /* the kernel's distances between nodes are less */
    PORT_ACTIVE = 4,
};

static bool read_in(const char *folder, const char *file, char text[SYSFS_TEXT])
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, file) < PATH_MAX &&
           fr_read_text(path, text, SYSFS_TEXT);
}

/* The survey */

/* The caller frees `found`, which is empty if nothing matches. */
static void find_in(const char *folder, const char *pattern, glob_t *found)
{
    char path[PATH_MAX];
    *found = (glob_t){0};
    if (snprintf(path, sizeof path, "%s/%s", folder, pattern) < PATH_MAX)
        glob(path, 0, NULL, found);
}

/* That of a bond, a VLAN or a card in software belongs to an interface that is not listed here. */
static bool may_have_address(const char *folder, const fr_network *network)
{
    glob_t device, uppers, interfaces;
    find_in(folder, "device", &device);
    find_in(folder, "device/net/*/upper_*", &uppers);
    find_in(folder, "device/net/*", &interfaces);
    bool found = !device.gl_pathc || uppers.gl_pathc;
    for (size_t i = 0; i < interfaces.gl_pathc; i++) {
        for (unsigned j = 0; j < network->count; j++)
            found |= strcmp(basename(interfaces.gl_pathv[i]), network->interfaces[j].name) == 0;
    }
    globfree(&device);
    globfree(&uppers);
    globfree(&interfaces);
    return found;
}

/* Slingshot's cards list no ports here. Their provider says whether they are up. */
static void read_ports(fr_host_card *card, const char *folder, const fr_network *network)
{
    glob_t ports;
    find_in(folder, "ports/*", &ports);
    bool up = !ports.gl_pathc, for_verbs = false;
    char text[SYSFS_TEXT];
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        up |= !read_in(ports.gl_pathv[i], "state", text) || strtol(text, NULL, 10) >= PORT_ACTIVE;
        for_verbs |= read_in(ports.gl_pathv[i], "link_layer", text) &&
                     (strstr(text, "InfiniBand") || strstr(text, "Ethernet"));
    }
    globfree(&ports);
    card->obstacle = up ? NULL : FR_PORTS_DOWN;
    card->lacks_address = for_verbs && !may_have_address(folder, network);
}

static void read_card(fr_host_card *card, const char *folder, const fr_settings *settings,
                      const fr_network *network)
{
    *card = (fr_host_card){.obstacle = FR_NOT_NAMED};
    snprintf(card->name, sizeof card->name, "%s", basename(folder));
    if (!fr_settings_allow_device(settings->net_devices, card->name))
        return;
    read_ports(card, folder, network);
    char device[PATH_MAX];
    snprintf(device, sizeof device, "%s/device", folder);
    card->place = realpath(device, NULL);
}

static bool add_class(fr_host_cards *cards, const char *class, const fr_settings *settings,
                      const fr_network *network)
{
    glob_t found;
    find_in(class, "*", &found);
    size_t count = found.gl_pathc;
    fr_host_card *grown =
        count ? realloc(cards->each, (cards->count + count) * sizeof *grown) : NULL;
    if (grown)
        cards->each = grown;
    for (size_t i = 0; grown && i < count; i++)
        read_card(&cards->each[cards->count++], found.gl_pathv[i], settings, network);
    globfree(&found);
    return grown || !count;
}

bool fr_host_cards_survey(fr_host_cards *cards, const fr_settings *settings,
                          const fr_network *network)
{
    *cards = (fr_host_cards){0};
    return add_class(cards, "/sys/class/infiniband", settings, network) &&
           add_class(cards, "/sys/class/cxi", settings, network);
}

void fr_host_cards_fini(fr_host_cards *cards)
{
    for (unsigned i = 0; i < cards->count; i++)
        free(cards->each[i].place);
    free(cards->each);
}

const fr_host_card *fr_host_cards_find(const fr_host_cards *cards, const char *name)
{
    for (unsigned i = 0; i < cards->count; i++) {
        if (strcmp(cards->each[i].name, name) == 0)
            return &cards->each[i];
    }
    return NULL;
}

/* Distances */

void fr_locality_observe(fr_locality *locality)
{
    if (sched_getaffinity(0, sizeof locality->cores, &locality->cores) != 0)
        memset(&locality->cores, 0xff, sizeof locality->cores);
    fr_gpu_name_current(locality->gpu);
}

/* Reads a list such as "0-3,8". The set is empty if the file is missing. */
static cpu_set_t read_list(const char *folder, const char *file)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    char text[SYSFS_TEXT];
    for (char *at = read_in(folder, file, text) ? text : ""; *at >= '0' && *at <= '9';) {
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (; first <= last && first < CPU_SETSIZE; first++)
            CPU_SET(first, &set);
        at += *at == ',';
    }
    return set;
}

static bool lists_any(const char *folder, const char *file, const cpu_set_t *cores)
{
    cpu_set_t listed = read_list(folder, file);
    CPU_AND(&listed, &listed, cores);
    return CPU_COUNT(&listed);
}

/* A node's file has its distance to each node that is online, in order. */
static unsigned distance_from_node(long node, const cpu_set_t *cores)
{
    char file[64], distances[SYSFS_TEXT], *at = distances;
    snprintf(file, sizeof file, "node%ld/distance", node);
    if (!read_in(NODES, file, distances))
        return FARTHEST;
    cpu_set_t online = read_list(NODES, "online");
    size_t least = FARTHEST;
    for (unsigned other = 0; other < CPU_SETSIZE; other++) {
        unsigned long distance = CPU_ISSET(other, &online) ? strtoul(at, &at, 10) : 0;
        if (!distance)
            continue;
        snprintf(file, sizeof file, "node%u/cpulist", other);
        if (lists_any(NODES, file, cores))
            least = fr_min(least, distance);
    }
    return (unsigned)least;
}

static unsigned distance_to_cores(const char *place, const cpu_set_t *cores)
{
    if (lists_any(place, "local_cpulist", cores))
        return 0;
    char node[SYSFS_TEXT];
    return read_in(place, "numa_node", node) ? distance_from_node(strtol(node, NULL, 10), cores)
                                             : FARTHEST;
}

/* A device's path names its host bridge, as "pci0000:00", and then each bridge on the way to it. */
static unsigned count_shared_bridges(const char *one, const char *other)
{
    const char *root = strstr(one, "/pci");
    unsigned shared = 0;
    for (; root && *one && *one == *other; one++, other++)
        shared += *one == '/' && one > root;
    return (unsigned)fr_min(shared, DEEPEST_BUS);
}

static unsigned distance_to_gpu(const char *place, const char *gpu)
{
    char link[64 + FR_PCI_ADDRESS_SIZE], gpu_place[PATH_MAX];
    snprintf(link, sizeof link, "/sys/bus/pci/devices/%s", gpu);
    if (!gpu[0] || !realpath(link, gpu_place))
        return 0;
    unsigned shared = count_shared_bridges(place, gpu_place);
    if (shared)
        return DEEPEST_BUS - shared;
    cpu_set_t its_cores = read_list(gpu_place, "local_cpulist");
    return DEEPEST_BUS + distance_to_cores(place, &its_cores);
}

unsigned fr_card_distance(const fr_host_card *card, const fr_locality *locality)
{
    if (!card || !card->place)
        return UINT_MAX;
    return distance_to_gpu(card->place, locality->gpu) * (FARTHEST + 1) +
           distance_to_cores(card->place, &locality->cores);
}
