/* The surroundings that make the library choose each transport. */
#include "internal.h"
#include "resets.h"

#include <errno.h>
#include <fcntl.h>
#include <ferrule/ferrule.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const variant variants[] = {
    {.name = "self", .transport = "self", .family = AF_INET, .one_worker = true},
    {.name = "shm", .transport = "posix", .family = AF_INET, .shares_memory = true},
    {.name = "shm-copy",
     .settings = {"FERRULE_SHM_BYPASS=y"},
     .transport = "posix",
     .family = AF_INET,
     .shares_memory = true,
     .forbids_copies = true},
    {.name = "tcp", .transport = "tcp", .family = AF_INET, .settings = {"UCX_TLS=tcp,self"}},
    {.name = "tcp6",
     .transport = "tcp",
     .family = AF_INET6,
     .settings = {"UCX_TLS=tcp,self", "UCX_TCP_AF_PRIO=inet6"}},
    {.name = "tcp-cut",
     .transport = "tcp",
     .family = AF_INET,
     .cuts = true,
     .settings = {"UCX_TLS=tcp,self"}},
    {.name = "ofi",
     .transport = "ofi",
     .family = AF_INET,
     .fabric = "tcp",
     .settings = {"UCX_TLS=ofi,self"}},
    {.name = "ofi-strict",
     .transport = "ofi",
     .family = AF_INET,
     .fabric = "tcp;ofi_rxm",
     .settings = {"UCX_TLS=ofi,self", "FERRULE_OFI_STRICT=y"}},
};

const variant *find_variant(const char *name)
{
    for (size_t i = 0; i < LENGTH(variants); i++)
        if (strcmp(variants[i].name, name) == 0)
            return &variants[i];
    return NULL;
}

void list_variants(FILE *stream)
{
    for (size_t i = 0; i < LENGTH(variants); i++)
        fprintf(stream, " %s", variants[i].name);
}

bool network_is_private;

void raise_loopback(void)
{
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    check(ioctl(control, SIOCSIFFLAGS, &request) == 0);
    close(control);
}

static bool write_file(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool written = write(file, text, strlen(text)) > 0;
    close(file);
    return written;
}

bool become_root_in(int namespaces)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(namespaces) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

static bool become_root_in_new_namespaces(void)
{
    return become_root_in(CLONE_NEWUSER | CLONE_NEWNET);
}

/* Tried in a child: some systems let a process into a user namespace, then allow nothing there. */
static bool succeeds(bool (*attempt)(void))
{
    pid_t child = fork();
    if (child == 0)
        _exit(attempt() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

void isolate_network(void)
{
    network_is_private = unshare(CLONE_NEWNET) == 0 || (succeeds(become_root_in_new_namespaces) &&
                                                        become_root_in_new_namespaces());
    if (network_is_private)
        raise_loopback();
    else
        setenv("UCX_NET_DEVICES", "lo", 1);
}

static bool has_ipv6_loopback(void)
{
    int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    bool bound = bind(probe, (struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return bound;
}

bool filter_system_call(unsigned number, unsigned error)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
    };
    struct sock_fprog program = {LENGTH(code), code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

/* What a container's default profile does. */
static bool forbid_copies(void)
{
    return filter_system_call(SYS_process_vm_readv, EPERM) &&
           filter_system_call(SYS_process_vm_writev, EPERM);
}

const char *variant_obstacle(const variant *chosen)
{
    if (chosen->family == AF_INET6 && !has_ipv6_loopback())
        return "this machine has no IPv6 loopback address";
    if (chosen->forbids_copies && !succeeds(forbid_copies))
        return "this kernel takes no seccomp filter";
    if (chosen->cuts && !start_cutting)
        return "this program was built without the cutter";
    if (chosen->cuts && !can_reset_sockets())
        return "this needs a network namespace, and a kernel that can destroy sockets";
    return NULL;
}

static void ignore_device(const ferrule_device_t *device, void *arg)
{
    (void)device, (void)arg;
}

/* Debian's libfabric takes a quarter of a second to load, which every role would have to pay. */
void preload_libfabric(const variant *chosen)
{
    check(setenv("UCX_TLS", "ofi", 1) == 0 && setenv("FI_PROVIDER", chosen->fabric, 0) == 0);
    check_ok(ferrule_list_devices(NULL, ignore_device, NULL));
}

void apply_settings(const char *const settings[MAX_SETTINGS])
{
    for (int i = 0; i < MAX_SETTINGS && settings[i]; i++)
        check(putenv((char *)settings[i]) == 0);
}

void enter_variant(const variant *chosen)
{
    unsetenv("UCX_TLS");
    unsetenv("UCX_TCP_AF_PRIO");
    apply_settings(chosen->settings);
    if (chosen->forbids_copies)
        check(forbid_copies());
}
