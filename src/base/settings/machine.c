#include "base/settings/machine.h"

#include "base/system.h"

#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>

/*
 * UCX's names for processors. An identity is "vendor family model" on x86 and "implementer
 * architecture part" on Arm, as /proc/cpuinfo spells them. The first match wins.
 */
static const struct {
    const char *identity, *vendor, *model;
} processors[] = {
    {"AuthenticAMD 23 ?", "AMD", "Naples"},
    {"AuthenticAMD 23 [1-3]?", "AMD", "Naples"},
    {"AuthenticAMD 23 4[0-7]", "AMD", "Naples"},
    {"AuthenticAMD 23 *", "AMD", "Rome"},
    {"AuthenticAMD 25 ?", "AMD", "Milan"},
    {"AuthenticAMD 25 1[0-5]", "AMD", "Milan"},
    {"AuthenticAMD 25 *", "AMD", "Genoa"},
    {"AuthenticAMD 26 *", "AMD", "Turin"},
    {"AuthenticAMD *", "AMD", ""},
    {"GenuineIntel 6 63", "Intel", "Haswell"},
    {"GenuineIntel 6 79", "Intel", "Broadwell"},
    {"GenuineIntel 6 85", "Intel", "Skylake"},
    {"GenuineIntel 6 106", "Intel", "Icelake"},
    {"GenuineIntel *", "Intel", ""},
    {"0x41 * 0xd4f", "Nvidia", "Grace"},
    {"0x4e * 0x010", "Nvidia", "Vera"},
    {"0x4e *", "Nvidia", ""},
    {"0x46 * 0x001", "Fujitsu ARM", "FUJITSU-A64FX"},
    {"0x46 *", "Fujitsu ARM", ""},
    {"0x*", "Generic ARM", ""},
    {"*", "", ""},
};

static struct {
    const char *vendor, *model;
    fr_text brand, product; /* these point into the buffers below */
    char cpuinfo[1024], product_file[256];
} machine;

/* One short read: the kernel takes long to describe every processor of a large machine. */
static fr_text read_start(const char *path, char *buffer, size_t size)
{
    return fr_text_trim(fr_text_of(fr_read_text(path, buffer, size) ? buffer : ""));
}

static fr_text find_field(fr_text cpuinfo, const char *x86_name, const char *arm_name)
{
    for (fr_text line, key, value; cpuinfo.length > 0;) {
        fr_text_split(cpuinfo, '\n', &line, &cpuinfo);
        fr_text_split(line, ':', &key, &value);
        if (fr_text_is(key, x86_name) || fr_text_is(key, arm_name))
            return value;
    }
    return cpuinfo;
}

static void identify_machine(void)
{
    fr_text cpuinfo = read_start("/proc/cpuinfo", machine.cpuinfo, sizeof machine.cpuinfo);
    fr_text vendor = find_field(cpuinfo, "vendor_id", "CPU implementer");
    fr_text family = find_field(cpuinfo, "cpu family", "CPU architecture");
    fr_text model = find_field(cpuinfo, "model", "CPU part");
    char identity[128];
    snprintf(identity, sizeof identity, "%.*s %.*s %.*s", FR_TEXT_ARGS(vendor),
             FR_TEXT_ARGS(family), FR_TEXT_ARGS(model));

    size_t row = 0;
    while (fnmatch(processors[row].identity, identity, 0) == FNM_NOMATCH)
        row++;
    machine.vendor = processors[row].vendor;
    machine.model = processors[row].model;
    machine.brand = find_field(cpuinfo, "model name", "model name");
    machine.product = read_start("/sys/devices/virtual/dmi/id/product_name", machine.product_file,
                                 sizeof machine.product_file);
}

bool fr_machine_test(fr_text key, fr_text pattern, bool *matches)
{
    bool vendor = fr_text_is(key, "CPU vendor"), model = fr_text_is(key, "CPU model");
    if (!vendor && !model && !fr_text_is(key, "Product name"))
        return false;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, identify_machine);
    if (vendor)
        *matches = fr_text_matches(pattern, fr_text_of(machine.vendor));
    else if (model)
        *matches = fr_text_matches(pattern, fr_text_of(machine.model)) ||
                   fr_text_matches(pattern, machine.brand);
    else
        *matches = fr_text_matches(pattern, machine.product);
    return true;
}
