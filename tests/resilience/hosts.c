#include "hosts.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static ucp_listener_h kept_listener;

void await_cable(int cable)
{
    repeat_until(try_shell("ip link show wire%d | grep -q 'state UP'", cable), usleep(10000));
}

/* A namespace goes with its last process, but a real host stays, and refuses calls to the dead. */
static void keep_host_of(int rank)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/ns/net", pid_of(rank));
    check(open(path, O_RDONLY | O_CLOEXEC) >= 0);
}

void build_hosts(role *me, int cables)
{
    if (!can_reset_sockets())
        skip_test("this needs a network namespace, and a kernel that can destroy sockets");
    if (me->rank == 0 || cables > 0)
        enter_network_namespace();
    idle_barrier(me);
    if (me->rank != 0 && cables == 0)
        join_network_of(0);
    keep_host_of(me->peer);

    for (int cable = 0; cable < cables; cable++) {
        char name[16];
        snprintf(name, sizeof name, "wire%d", cable);
        if (me->rank == 0)
            lay_cable(name, 0, 1);
        idle_barrier(me);
        shell("ip address add 10.%d.0.%d/24 dev %s; ip link set %s up", cable + 1, me->rank + 1,
              name, name);
    }
    idle_barrier(me);
    for (int cable = 0; cable < cables; cable++)
        await_cable(cable);
    idle_barrier(me);
}

static bool is_connection(int fd)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_state != TCP_LISTEN;
}

static bool all_is_acknowledged(void)
{
    for (int fd = 0, queued; fd < MOST_DESCRIPTORS; fd++)
        if (is_connection(fd) && ioctl(fd, SIOCOUTQ, &queued) == 0 && queued > 0)
            return false;
    return true;
}

/* Leaves nothing in flight, so that a fault destroys only what the test sends next. */
static void greet(role *me)
{
    transfer sending = start_sync_send(me->ep, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    finish_send(me, sending);
    check_transport(me->ep, me->variant->transport);
    barrier(me);
    progress_until(me, all_is_acknowledged());
    flush_endpoint(me);
    barrier(me);
}

void connect_by_address(role *me)
{
    if (!me->worker) {
        open_worker(me);
        exchange_addresses(me);
    }
    unsigned before = count_connections();
    me->ep = connect_to(me, me->peer);
    greet(me);
    if (me->variant->fabric)
        return;
    /* Both ends may have dialled. Until those two have merged, a fault would strike twice. */
    progress_until(me, count_connections() <= before + 1);
    barrier(me);
}

ucs_sock_addr_t address_of(const char *ip, uint16_t port)
{
    struct sockaddr_in *address = scratch(sizeof *address);
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    check(inet_pton(AF_INET, ip, &address->sin_addr) == 1);
    return (ucs_sock_addr_t){(struct sockaddr *)address, sizeof *address};
}

void connect_by_listener(role *me, const char *listen_at, const char *call, bool keep_listener)
{
    open_worker(me);
    if (me->rank == SERVER) {
        server *listening = start_server_at(me, address_of(listen_at, LISTENER_PORT));
        barrier(me);
        me->ep = answer(me, next_request(me, listening), &me->failure);
        if (keep_listener)
            kept_listener = listening->listener;
        else
            ucp_listener_destroy(listening->listener);
    } else {
        barrier(me);
        ucp_ep_params_t params = client_params(me, LISTENER_PORT, &me->failure);
        params.sockaddr = address_of(call, LISTENER_PORT);
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
    }
    greet(me);
}

void part(role *me)
{
    barrier(me);
    check_equal(me->failure.calls, 0);
    idle_barrier(me);
    if (kept_listener)
        ucp_listener_destroy(kept_listener);
    shut_down(me);
}

void require_nftables(void)
{
    if (!try_shell("nft 'add table ip probe; delete table ip probe'"))
        skip_test("this needs nftables");
}

void drop_arriving(const char *packets)
{
    shell("nft 'add table ip faults; add chain ip faults in { type filter hook input priority 0; };"
          "add rule ip faults in %s drop'",
          packets);
}

void limit_rate(int cable, const char *rate)
{
    if (!try_shell("tc qdisc add dev wire%d root tbf rate %s burst 256k limit 4m", cable, rate))
        skip_test("this needs the tc command, and a kernel with tbf");
}

void silence_cable(role *me, int cable)
{
    char address[16], name[16];
    snprintf(address, sizeof address, "10.%d.0.%d", (uint8_t)(cable + 1), (uint8_t)(me->peer + 1));
    snprintf(name, sizeof name, "wire%d", cable);
    drop_packets_to(address, name);
}

void restore_cable(role *me, int cable)
{
    shell("ip neighbour delete 10.%d.0.%d dev wire%d", cable + 1, me->peer + 1, cable);
}

typedef struct {
    uint64_t random;
    unsigned wanted;
    atomic_bool done;
} saboteur;

/*
 * Resets come in quick runs, so that some fall in the resuming from the one before. Traffic must
 * move between runs, or a slow machine would see all of them pass during a single pause.
 */
static void *sabotage(void *arg)
{
    saboteur *plan = arg;
    for (unsigned made = 0; made < plan->wanted;) {
        for (unsigned seen = mixed_operations; mixed_operations == seen;)
            usleep(50);
        for (uint64_t run = 1 + random_below(&plan->random, 3); run > 0; run--) {
            usleep((unsigned)random_below(&plan->random, 1U << random_below(&plan->random, 12)));
            made += reset_connections() > 0;
        }
    }
    plan->done = true;
    return NULL;
}

void mix_through_resets(role *me, unsigned resets)
{
    saboteur plan = {.random = (uint64_t)me->rank, .wanted = resets / 2};
    pthread_t thread;
    check(pthread_create(&thread, NULL, sabotage, &plan) == 0);
    mix_until(me, plan.done);
    pthread_join(thread, NULL);
    mix(me);
}

size_t bytes_sent_on(int cable)
{
    char name[16];
    snprintf(name, sizeof name, "wire%d:", cable);
    FILE *table = fopen("/proc/self/net/dev", "re");
    check(table);
    char line[256], *field = NULL;
    while (!field && fgets(line, sizeof line, table))
        field = strstr(line, name);
    fclose(table);
    check(field);

    /* Eight figures about receiving come first. */
    field += strlen(name);
    for (int i = 0; i < 8; i++)
        strtoull(field, &field, 10);
    return strtoull(field, NULL, 10);
}

unsigned count_connections(void)
{
    unsigned count = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += is_connection(fd);
    return count;
}

void await_connections(role *me, unsigned count)
{
    for (double end = seconds_now() + 15; count_connections() != count && seconds_now() < end;)
        progress_for(me, 0.005);
    check_equal(count_connections(), count);
}

bool has_logged(const char *part)
{
    char text[4096] = {0};
    check(pread(STDERR_FILENO, text, sizeof text - 1, 0) >= 0);
    return strstr(text, part);
}

unsigned take_resumes(void)
{
    const char *output = take_output();
    unsigned lines = 0;
    for (const char *line = output, *end; (end = strchr(line, '\n')); line = end + 1, lines++)
        if (!memmem(line, (size_t)(end - line), "resumed", strlen("resumed")))
            fail_test("only lines about resuming were expected, not these:\n%s", output);
    return lines;
}
