/*
 * Usage: bench_client CLIENT_CPU SERVER_CPU [CLIENT_HOST SERVER_HOST]
 *
 * Says which libucp the loader gave it, and then plays the scenario on each line of its input.
 * Both processes sleep between lines, so two libraries can take very short turns.
 * A host is the id of a process, whose network and mounts that end takes for its own.
 */
#include "scenario.h"

#include "perf/trial.h"

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LINE_SIZE = 512,
    MOST_WORDS = 32,
};

/* perf OPTION...: a test of `ferrule perf`, which prints its own row of CSV. */
static void run_perf(const bench_end *end)
{
    perf_params params;
    perf_error error;
    perf_params_init(&params);
    if (!perf_options_parse_line(&params, end->argc, end->argv, &error) ||
        !perf_params_settle(&params, &error))
        perf_fail("%s", error.text);
    perf_report report = {
        {.final_only = true, .csv = true, .transports = true}, &params, (char *[]){NULL}};
    perf_trial(&params, end->is_client ? PERF_CLIENT : PERF_SERVER, end->control, &end->cpus,
               end->is_client ? &report : NULL);
}

static const struct {
    const char *name;
    void (*play)(const bench_end *end);
} scenarios[] = {
    {"perf", run_perf},
    {"matching", bench_matching},
    {"startup", bench_startup},
    {"wake-up", bench_wake_up},
    {"shared-worker", bench_shared_worker},
    {"unused-endpoints", bench_unused_endpoints},
    {"silent-peers", bench_silent_peers},
    {"silent-peer", bench_silent_peer},
    {"in-turn", bench_in_turn},
    {"idle", bench_idle},
    {"all-to-all", bench_all_to_all},
    {"steady", bench_steady},
    {"after-large", bench_after_large},
    {"pause", bench_pause},
    {"floor-ring", bench_floor_ring},
    {"floor-cell", bench_floor_cell},
    {"floor-halves", bench_floor_halves},
    {"floor-tcp", bench_floor_tcp},
};

static void play(bench_end end, char *line)
{
    char *words[MOST_WORDS + 1] = {NULL};
    end.argv = words;
    for (char *word = strtok(line, " \n"); word && end.argc < MOST_WORDS;
         word = strtok(NULL, " \n"))
        words[end.argc++] = word;
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (bench_word_is(&end, 0, scenarios[i].name)) {
            bench_pin(&end.cpus, end.cpus.first);
            scenarios[i].play(&end);
            return;
        }
    }
    perf_fail("there is no scenario named %s", words[0]);
}

/* An empty line tells the server that there are no more. */
static void play_all(bench_end end)
{
    for (;;) {
        char line[LINE_SIZE] = "";
        if (end.is_client) {
            if (!fgets(line, sizeof line, stdin))
                line[0] = '\0';
            perf_control_send(end.control, line, sizeof line);
        } else {
            perf_control_receive(end.control, line, sizeof line);
        }
        if (!line[0])
            return;
        play(end, line);
        bench_meet(&end, NULL);
        if (end.is_client)
            puts("done");
    }
}

static int announce_libucp(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size, (void)arg;
    if (strncmp(basename(object->dlpi_name), "libucp.", strlen("libucp.")) == 0)
        printf("mapped: %s\n", object->dlpi_name);
    return 0;
}

static void allow_many_descriptors(void)
{
    struct rlimit limit;
    bench_require(getrlimit(RLIMIT_NOFILE, &limit) == 0, "read the limit on descriptors");
    limit.rlim_cur = limit.rlim_max;
    bench_require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "raise the limit on descriptors");
}

static void enter_namespace(const char *process, const char *kind)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/%s", process, kind);
    int fd = open(path, O_RDONLY);
    bench_require(fd >= 0 && setns(fd, 0) == 0, "enter a host's namespace");
    close(fd);
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 5)
        perf_fail("usage: %s CLIENT_CPU SERVER_CPU [CLIENT_HOST SERVER_HOST]", argv[0]);
    bench_end end = {.argc = argc, .argv = argv};
    end = (bench_end){.cpus = {{(int)bench_number(&end, 1), (int)bench_number(&end, 2)}, 2, 0}};
    setvbuf(stdout, NULL, _IOLBF, 0);
    dl_iterate_phdr(announce_libucp, NULL);
    allow_many_descriptors();

    int sockets[2];
    bench_require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "create a socket");
    pid_t server = fork();
    bench_require(server >= 0, "start the server");
    if (server == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    end.is_client = server != 0;
    end.cpus.first = !end.is_client;
    end.control = sockets[end.is_client];
    close(sockets[!end.is_client]);
    if (argc == 5) {
        enter_namespace(argv[3 + !end.is_client], "net");
        enter_namespace(argv[3 + !end.is_client], "mnt");
    }
    play_all(end);

    int status = 0;
    if (end.is_client && (waitpid(server, &status, 0) != server || status != 0))
        perf_fail("the server did not end cleanly");
    return EXIT_SUCCESS;
}
