/* Usage: soak KILLS SEED [hosts] */
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hosts.h"
#include "process.h"
#include "soak.h"

enum {
    NOBODY = SLOTS,
    STALL_SECONDS = 20,
    LONGEST_PAUSE_US = 30000,
    KILLS_PER_CHECK = 8,
    MEASUREMENTS = 5,
    KILLS_PER_OUTAGE = 3,
    MOST_RESETS = 3, /* in a row */

    /* A worker remembers how many endpoints it has made to each worker, in one small block. */
    BYTES_PER_PEER = 128,
    /* Its pools and tables keep the size of their busiest moment. */
    SLACK_BYTES = 128 << 10,
    SLACK_BLOCKS = 16,
};

noticeboard *notices;

static struct {
    member_id id;
    pid_t pid;
} members[SLOTS];

static unsigned kills, stops, resets, outages;

uint64_t draw(uint64_t first, uint64_t second)
{
    uint64_t value = notices->seed;
    const uint64_t inputs[] = {first, second, 0};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        value = ((value ^ value >> 31) + inputs[i] + 1) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

/* The members die with the supervisor, and it with any of them. */
void die(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fputs("soak: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    _exit(EXIT_FAILURE);
}

static unsigned random_below(unsigned limit)
{
    static uint64_t count;
    return (unsigned)(draw(UINT64_MAX, count++) % limit);
}

/* Members */

static void spawn(unsigned index)
{
    static member_id generation;
    member_id id = ++generation * SLOTS + index;
    pid_t supervisor = getpid();
    fflush(NULL);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid == 0) {
        require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == supervisor);
        run_member(id);
    }
    members[index].id = id;
    members[index].pid = pid;
}

static void kill_member(unsigned index)
{
    int status;
    notices->slots[index].doomed = members[index].id;
    require(kill(members[index].pid, SIGKILL) == 0);
    require(waitpid(members[index].pid, &status, 0) > 0);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        die("member %u had ended by itself, with status 0x%x", members[index].id, status);
    notices->slots[index].ready = 0;
    for (unsigned i = 0; i < SLOTS; i++)
        notices->slots[index].rounds[i] = 0;
    kills++;
}

/* Returns false once the deadline has passed. */
static bool keep_waiting(time_t deadline)
{
    int status;
    pid_t pid = waitpid(-1, &status, WNOHANG);
    if (pid > 0)
        die("process %d ended by itself, with status 0x%x, after %u kills", pid, status, kills);
    usleep(1000);
    return time(NULL) < deadline;
}

/* Stalls */

static uint64_t rounds_between(unsigned one, unsigned other)
{
    uint64_t entry = notices->slots[one].rounds[other];
    return entry >> 32 == members[other].id ? (uint32_t)entry : 0;
}

/* Every two members but the one in slot `except` must finish a round that begins from now on. */
static void check_progress(unsigned except)
{
    uint64_t before[SLOTS][SLOTS];
    for (unsigned i = 0; i < SLOTS * SLOTS; i++)
        before[i / SLOTS][i % SLOTS] = rounds_between(i / SLOTS, i % SLOTS);

    time_t deadline = time(NULL) + STALL_SECONDS;
    for (unsigned i = 0; i < SLOTS * SLOTS; i++) {
        unsigned one = i / SLOTS, other = i % SLOTS;
        while (one != other && one != except && other != except &&
               rounds_between(one, other) < before[one][other] + 2) {
            uint64_t entry = notices->slots[one].rounds[other];
            if (!keep_waiting(deadline))
                die("after %u kills, member %u has stalled with member %u; its last round with "
                    "that slot was number %u, with member %u",
                    kills, members[one].id, members[other].id, (uint32_t)entry,
                    (member_id)(entry >> 32));
        }
    }
}

/* Pauses of every order of magnitude catch members starting, connecting and under way. */
static void pause_briefly(void)
{
    usleep(random_below(LONGEST_PAUSE_US >> random_below(6)));
}

/* The network's faults, none of which may end a bond */

/* One that follows another closely catches links as they resume. */
static void reset_connections(void)
{
    for (unsigned left = hosts_exist() ? random_below(MOST_RESETS + 1) : 0; left > 0; left--) {
        unsigned host = random_below(HOSTS);
        resets += hosts_reset(host, random_below(LINKS + 1));
        pause_briefly();
    }
}

static void break_link(unsigned link)
{
    if (random_below(4) == 0)
        hosts_silence(link);
    else
        hosts_take_down(random_below(HOSTS), link);
    outages++;
}

/*
 * Traffic must go on over the other link, even if a member is stopped or dies meanwhile. Nobody
 * joins during an outage, since a worker knows only the interfaces that were up at its start.
 */
static void make_outage(void)
{
    unsigned link = random_below(LINKS), index = 1 + random_below(SLOTS - 1);
    enum {
        PLAIN,
        FLAPPING,
        TOTAL,
        WITH_STOP,
        WITH_KILL,
        KINDS
    } kind = random_below(KINDS);

    check_progress(NOBODY);
    if (kind == WITH_STOP)
        require(kill(members[index].pid, SIGSTOP) == 0);
    break_link(link);
    pause_briefly();
    if (kind == TOTAL) {
        break_link((link + 1) % LINKS);
        pause_briefly();
    }
    if (kind == FLAPPING || kind == TOTAL) {
        hosts_mend();
        pause_briefly();
        break_link(random_below(LINKS));
    }
    if (kind == WITH_KILL)
        kill_member(index);
    reset_connections();
    check_progress(kind == WITH_STOP || kind == WITH_KILL ? index : NOBODY);
    if (kind == WITH_STOP) {
        require(kill(members[index].pid, SIGCONT) == 0);
        check_progress(NOBODY);
    }
    hosts_mend();
    if (kind == WITH_KILL)
        spawn(index);
}

/* Stops and kills */

/* The others must carry on meanwhile. The survivor may be stopped, but is always continued. */
static void stop_for_a_while(unsigned index)
{
    require(kill(members[index].pid, SIGSTOP) == 0);
    stops++;
    reset_connections();
    check_progress(index);
    if (index != SURVIVOR && random_below(2)) {
        kill_member(index);
        spawn(index);
    } else {
        require(kill(members[index].pid, SIGCONT) == 0);
    }
}

static void wreak_havoc(unsigned until_kills)
{
    if (hosts_exist()) /* however few kills are asked for */
        make_outage();
    while (kills < until_kills) {
        pause_briefly();
        reset_connections();
        if (hosts_exist() && random_below(KILLS_PER_OUTAGE) == 0)
            make_outage();
        if (random_below(8) == 0)
            stop_for_a_while(random_below(SLOTS));
        unsigned index = 1 + random_below(SLOTS - 1);
        kill_member(index);
        spawn(index);
        if (random_below(KILLS_PER_CHECK) == 0)
            check_progress(NOBODY);
    }
    check_progress(NOBODY);
}

/* Leaks */

static void give_order(order what)
{
    notices->order = what;
    require(eventfd_write(notices->slots[SURVIVOR].doorbell, 1) == 0);
}

static footprint ask_survivor(void)
{
    give_order(ORDER_MEASURE);
    for (time_t deadline = time(NULL) + STALL_SECONDS; notices->order != ORDER_NONE;) {
        if (!keep_waiting(deadline))
            die("after %u kills, the survivor has not let go of its dead peers", kills);
    }
    return notices->footprint;
}

/* A connection whose other end vanished during an outage stays until the kernel probes it. */
static footprint measure_survivor(const footprint *fresh)
{
    footprint now = ask_survivor();
    time_t deadline = time(NULL) + STALL_SECONDS;
    while (fresh && outages && now.descriptors > fresh->descriptors && keep_waiting(deadline))
        now = ask_survivor();
    printf("%5u kills, %4u stops: %ld descriptors, %ld bytes mapped, %ld bytes in %ld blocks\n",
           kills, stops, now.descriptors, now.mapped_bytes, now.bytes, now.blocks);
    return now;
}

static void check_for_leaks(const footprint *fresh, const footprint *warm, const footprint *now)
{
    require(now->descriptors == fresh->descriptors);
    require(now->mapped_bytes == fresh->mapped_bytes);
    require(now->blocks <= fresh->blocks + SLACK_BLOCKS + (long)kills);
    require(now->bytes <= warm->bytes + SLACK_BYTES + BYTES_PER_PEER * (long)kills);
}

static void soak(unsigned total_kills)
{
    spawn(SURVIVOR);
    footprint fresh = measure_survivor(NULL), warm = {0};
    for (unsigned part = 1; part <= MEASUREMENTS; part++) {
        for (unsigned i = 1; i < SLOTS; i++)
            spawn(i);
        unsigned goal = (unsigned)((uint64_t)total_kills * part / MEASUREMENTS);
        wreak_havoc(goal > SLOTS ? goal - (SLOTS - 1) : 0);
        for (unsigned i = 1; i < SLOTS; i++)
            kill_member(i);
        footprint now = measure_survivor(&fresh);
        if (part == 1)
            warm = now;
        check_for_leaks(&fresh, &warm, &now);
    }
    int status;
    give_order(ORDER_EXIT);
    alarm(STALL_SECONDS);
    require(waitpid(members[SURVIVOR].pid, &status, 0) > 0 && status == 0);
}

static uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || value > UINT32_MAX)
        die("'%s' is not a whole number below 2^32", text);
    return value;
}

int main(int argc, char **argv)
{
    if (argc != 3 && (argc != 4 || strcmp(argv[3], "hosts") != 0))
        die("expected the number of kills, a seed, and perhaps the word 'hosts'");
    unsigned total_kills = (unsigned)parse_number(argv[1]);
    if (argc == 4)
        hosts_create();
    else
        enter_private_network();
    notices =
        mmap(NULL, sizeof *notices, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(notices != MAP_FAILED);
    notices->seed = parse_number(argv[2]);
    for (unsigned i = 0; i < SLOTS; i++)
        require((notices->slots[i].doorbell = eventfd(0, EFD_NONBLOCK)) >= 0);

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("Seed %" PRIu64 "\n", notices->seed);
    soak(total_kills);
    require(notices->shm_bonds && notices->tcp_bonds);
    printf("Verified %" PRIu64 " transfers (%" PRIu64 " MiB), on %" PRIu64
           " shared-memory and %" PRIu64 " TCP endpoints\n",
           notices->transfers, notices->bytes >> 20, notices->shm_bonds, notices->tcp_bonds);
    if (hosts_exist()) {
        require(resets && outages);
        printf("Survived the reset of %u sockets, and %u failures of a link\n", resets, outages);
    }
    return EXIT_SUCCESS;
}
