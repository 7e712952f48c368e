#include "perf/check/survey.h"

#include "perf/device.h"
#include "perf/fail.h"
#include "text.h"

#include <ferrule/ferrule.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

/* The command must also load with UCX's libucp, which lacks these. */
#pragma weak ferrule_version
#pragma weak ferrule_list_devices

const char *const check_part_names[CHECK_PARTS] = {"posix", "ofi",       "tcp",
                                                   "cma",   "cuda_copy", "cuda_ipc"};

/* Providers take keys and job identities from variables, and anyone may borrow the prefixes. */
static bool may_be_secret(const char *name, const char *value)
{
    static const char *const words[] = {"KEY",  "SECRET", "TOKEN", "PASS",  "AUTH",
                                        "CRED", "UUID",   "JOB",   "COOKIE"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcasestr(name, words[i]))
            return true;
    }
    return strstr(value, "://") || strchr(value, '@');
}

/* Those from the environment are printed as they were given, so a file's are only the rest. */
static void print_setting(const char *assignment, bool from_file)
{
    const char *equals = strchr(assignment, '=');
    if (!equals || !(text_starts_with(assignment, "UCX_") || text_starts_with(assignment, "FI_") ||
                     text_starts_with(assignment, "FERRULE_")))
        return;
    char *name = text_format("%.*s", (int)(equals - assignment), assignment);
    if (!from_file || !getenv(name))
        printf("Setting:   %s=%s%s\n", name,
               may_be_secret(name, equals + 1) ? "(hidden)" : equals + 1,
               from_file ? ", from a file" : "");
    free(name);
}

static void print_settings(void)
{
    for (char **variable = environ; *variable; variable++)
        print_setting(*variable, false);

    ucp_config_t *config;
    perf_check(ucp_config_read(NULL, NULL, &config), "read the settings");
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        perf_fail("cannot list the settings");
    ucp_config_print(config, stream, NULL,
                     UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HIDDEN |
                         UCS_CONFIG_PRINT_COMMENT_DEFAULT);
    fclose(stream);
    for (const char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
        print_setting(line, true);
    free(text);
    ucp_config_release(config);
}

void check_survey_host(const check_job *job, int control, check_findings *findings)
{
    (void)job, (void)control, (void)findings;
    if (!ferrule_version)
        perf_fail("LD_PRELOAD has put another libucp in Ferrule's place");
    printf("Ferrule:   %s\n", ferrule_version());

    struct utsname system;
    if (uname(&system) == 0)
        printf("System:    %s %s, %s\n", system.sysname, system.release, system.machine);
    struct rlimit locked;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY)
        printf("ulimit -l: %llu KiB\n", (unsigned long long)locked.rlim_cur / 1024);
    else
        puts("ulimit -l: unlimited");
    print_settings();
}

void check_survey_cuda(const check_job *job, int control, check_findings *findings)
{
    (void)job, (void)control;
    perf_device_describe(findings->result, sizeof findings->result);
}

typedef struct {
    check_findings *findings;
    bool usable[CHECK_PARTS];
} device_tally;

/* One usable device is enough. Otherwise the first one's obstacle speaks for all. */
static void take_device(const ferrule_device_t *device, void *arg)
{
    device_tally *tally = arg;
    printf("Device:    %-9s %-15s %s%s%s\n", device->transport, device->device,
           device->usable ? "usable" : "unusable", *device->detail ? ": " : "", device->detail);
    for (unsigned part = 0; part < CHECK_PARTS; part++) {
        char *obstacle = tally->findings->obstacles[part];
        if (strcmp(device->transport, check_part_names[part]) != 0)
            continue;
        tally->usable[part] |= device->usable;
        if (tally->usable[part] || !*obstacle)
            snprintf(obstacle, sizeof *tally->findings->obstacles, "%s",
                     tally->usable[part] ? "" : device->detail);
    }
}

void check_survey_devices(const check_job *job, int control, check_findings *findings)
{
    (void)job, (void)control;
    device_tally tally = {.findings = findings};
    perf_check(ferrule_list_devices(NULL, take_device, &tally), "list the devices");
    for (unsigned part = 0; part < CHECK_PARTS; part++) {
        if (!tally.usable[part] && !*findings->obstacles[part])
            snprintf(findings->obstacles[part], sizeof *findings->obstacles, "it has no device");
    }
}
