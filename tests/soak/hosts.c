#include "hosts.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "process.h"

/* Host h has the address 198.18.l.(h + 1) on link l. */
#define SUBNET "198.18.%u."
#define FIRST_SUBNET UINT32_C(0xc6120000)

enum {
    SKIPPED = 77,
    FAILED = -1,
};

static int namespaces[HOSTS];
static bool exist;

/* Returns how many lines the command printed, or FAILED. The supervisor stays on that host. */
static __attribute__((format(printf, 2, 3))) int run_on(unsigned host, const char *format, ...)
{
    char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
    size_t used = strlen(command);
    va_list values;
    va_start(values, format);
    vsnprintf(command + used, sizeof command - used, format, values);
    va_end(values);

    require(setns(namespaces[host], CLONE_NEWNET) == 0);
    FILE *output = popen(command, "r");
    require(output);
    int lines = 0;
    for (int letter; (letter = getc(output)) != EOF;)
        lines += letter == '\n';
    return pclose(output) == 0 ? lines : FAILED;
}

static void skip_unless(bool possible, const char *action)
{
    if (possible)
        return;
    printf("Skipped: cannot %s\n", action);
    exit(SKIPPED);
}

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    if (fd >= 0)
        close(fd);
    return written;
}

/* Only a user namespace's root keeps its privileges when it runs another program. */
static void become_root(void)
{
    char mapping[32];
    snprintf(mapping, sizeof mapping, "0 %u 1", geteuid());
    skip_unless(geteuid() == 0 ||
                    (unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/uid_map", mapping)),
                "become the root of a user namespace");
}

/* Where the kernel cannot abort a socket, ss succeeds all the same. */
static bool can_reset(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    require(setns(namespaces[0], CLONE_NEWNET) == 0);
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(server, (struct sockaddr *)&address, length) == 0 && listen(server, 1) == 0);
    require(getsockname(server, (struct sockaddr *)&address, &length) == 0);
    require(connect(client, (struct sockaddr *)&address, length) == 0);
    run_on(0, "ss --kill --tcp state established");
    bool aborted = recv(client, &(char){0}, 1, MSG_DONTWAIT) < 0 && errno != EAGAIN;
    close(client);
    close(server);
    return aborted;
}

void hosts_create(void)
{
    become_root();
    for (unsigned host = 0; host < HOSTS; host++) {
        enter_private_network();
        require((namespaces[host] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)) >= 0);
    }
    for (unsigned link = 0; link < LINKS; link++) {
        skip_unless(run_on(0, "ip link add link%u type veth peer name link%u netns /proc/%d/fd/%d",
                           link, link, getpid(), namespaces[1]) != FAILED,
                    "join two network namespaces");
        for (unsigned host = 0; host < HOSTS; host++)
            require(run_on(host, "ip address add " SUBNET "%u/24 dev link%u", link, host + 1,
                           link) != FAILED);
    }
    for (unsigned host = 0; host < HOSTS; host++)
        skip_unless(run_on(host, "nft 'add table ip soak; add chain ip soak arriving "
                                 "{ type filter hook prerouting priority 0; }'") != FAILED,
                    "filter packets with nftables");
    skip_unless(can_reset(), "reset a connection with ss --kill");
    hosts_mend();
    exist = true;
}

bool hosts_exist(void)
{
    return exist;
}

static unsigned host_of(member_id id)
{
    return draw(id, 2) % HOSTS;
}

void hosts_enter(member_id id)
{
    require(!exist || setns(namespaces[host_of(id)], CLONE_NEWNET) == 0);
}

struct in_addr hosts_address_of(member_id id)
{
    uint32_t link = draw(id, 3) % LINKS;
    return (struct in_addr){
        htonl(exist ? FIRST_SUBNET | link << 8 | (host_of(id) + 1) : INADDR_LOOPBACK)};
}

unsigned hosts_reset(unsigned host, unsigned link)
{
    char filter[32] = "";
    if (link < LINKS)
        snprintf(filter, sizeof filter, "dst " SUBNET "0/24", link);
    /* It complains of each socket that has closed since it was listed. */
    int count = run_on(host, "ss --kill --tcp -n -H state established %s 2>/dev/null", filter);
    require(count != FAILED);
    return (unsigned)count;
}

void hosts_take_down(unsigned host, unsigned link)
{
    require(run_on(host, "ip link set link%u down", link) != FAILED);
}

/* A drop on the way out would be reported to the sender. */
void hosts_silence(unsigned link)
{
    for (unsigned host = 0; host < HOSTS; host++)
        require(run_on(host, "nft add rule ip soak arriving iifname link%u drop", link) != FAILED);
}

/*
 * A search for a neighbour that began during the fault could still fail, and with it a new member's
 * first call, which nothing promises to repeat. So those are forgotten.
 */
void hosts_mend(void)
{
    for (unsigned host = 0; host < HOSTS; host++)
        require(run_on(host, "ip link set link0 up && ip link set link1 up && "
                             "nft flush chain ip soak arriving") != FAILED);
    for (unsigned host = 0; host < HOSTS; host++)
        require(run_on(host, "ip neighbour flush all nud incomplete") != FAILED);
}
