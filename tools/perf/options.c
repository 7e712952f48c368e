#include "perf/options.h"

#include "perf/tests.h"

#include <getopt.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_PAIR = PERF_OPTION_LAST,
    OPTION_BIND,
    OPTION_SWEEP,
    OPTION_COMPARE,
    OPTION_ROUNDS,
    OPTION_SVG,
    OPTION_CHECK,
    OPTION_LIMIT,
};

/* A batch line may use only the options from FIRST_PARAMS_OPTION on. */
static const struct option long_options[] = {
    {"help", no_argument, NULL, 'h'},
    {"pair", no_argument, NULL, OPTION_PAIR},
    {"bind", required_argument, NULL, OPTION_BIND},
    {"sweep", required_argument, NULL, OPTION_SWEEP},
    {"compare", required_argument, NULL, OPTION_COMPARE},
    {"rounds", required_argument, NULL, OPTION_ROUNDS},
    {"svg", required_argument, NULL, OPTION_SVG},
    {"check", no_argument, NULL, OPTION_CHECK},
    {"limit", required_argument, NULL, OPTION_LIMIT},
    {"touch", no_argument, NULL, PERF_OPTION_TOUCH},
    {"verify", no_argument, NULL, PERF_OPTION_VERIFY},
    {"own-memory", no_argument, NULL, PERF_OPTION_OWN_MEMORY},
    {NULL, 0, NULL, 0},
};
#define FIRST_PARAMS_OPTION (&long_options[9])

static bool parse_cpus(perf_cpus *cpus, const char *text, perf_error *error)
{
    const size_t room = sizeof cpus->list / sizeof *cpus->list;
    cpus->count = 0;
    for (const char *at = text; cpus->count < room;) {
        char *end;
        long cpu = strtol(at, &end, 10);
        if (end == at || cpu < 0 || cpu >= CPU_SETSIZE || (*end && *end != ','))
            break;
        cpus->list[cpus->count++] = (int)cpu;
        if (!*end || !end[1])
            return true;
        at = end + 1;
    }
    return perf_refuse(error, "-c takes a list of CPU numbers, as in 0,2; not '%s'", text);
}

/* The two ends are written as -s would take them. */
static bool parse_sweep(perf_sweep_options *sweep, const char *text, perf_error *error)
{
    perf_params ends;
    perf_params_init(&ends);
    if (!perf_params_set(&ends, 's', text, error) || ends.piece_count != 2 || !ends.pieces[0] ||
        ends.pieces[0] > ends.pieces[1])
        return perf_refuse(error, "--sweep takes two sizes in order, as in 1,64M; not '%s'", text);
    sweep->first = ends.pieces[0];
    sweep->last = ends.pieces[1];
    return true;
}

static bool *switch_of(perf_options *options, int option)
{
    switch (option) {
    case 'h':
        return &options->help;
    case '6':
        return &options->ipv6;
    case 'l':
        return &options->loopback;
    case OPTION_PAIR:
        return &options->pair;
    case OPTION_CHECK:
        return &options->check;
    case 'q':
        return &options->quiet;
    case 'f':
        return &options->format.final_only;
    case 'v':
        return &options->format.csv;
    case 'N':
        return &options->format.separators;
    case 'X':
        return &options->format.transports;
    default:
        return NULL;
    }
}

static bool set_option(perf_options *options, int option, const char *value, perf_error *error)
{
    bool *on = switch_of(options, option);
    if (on) {
        *on = true;
        return true;
    }
    switch (option) {
    case 'p':
        return perf_parse_number(option, value, 0, UINT16_MAX, &options->port, error);
    case 'c':
        return parse_cpus(&options->cpus, value, error);
    case OPTION_BIND:
        options->bind = value;
        return true;
    case OPTION_SWEEP:
        return parse_sweep(&options->sweep, value, error);
    case OPTION_COMPARE:
    case OPTION_SVG:
        *(option == OPTION_SVG ? &options->sweep.svg : &options->sweep.compare) = value;
        return true;
    case OPTION_ROUNDS:
        return perf_parse_number('n', value, 1, PERF_MAX_ROUNDS, &options->sweep.rounds, error) ||
               perf_refuse(error, "--rounds takes a number from 1 to %d", PERF_MAX_ROUNDS);
    case OPTION_LIMIT:
        return perf_parse_number('n', value, 1, PERF_MAX_LIMIT, &options->limit, error) ||
               perf_refuse(error, "--limit takes seconds, from 1 to %d", PERF_MAX_LIMIT);
    case 'b':
        if (options->batch_count == PERF_MAX_BATCH_FILES)
            return perf_refuse(error, "at most %d batch files can nest", PERF_MAX_BATCH_FILES);
        options->batch_files[options->batch_count++] = value;
        return true;
    default:
        return perf_params_set(&options->params, option, value, error);
    }
}

/* Turns getopt_long()'s two ways of failing into a complaint. */
static bool is_understood(int option, char **words, perf_error *error)
{
    if (option == ':')
        return perf_refuse(error, "%s needs a value", words[optind - 1]);
    if (option == '?' && optopt > 0 && optopt < PERF_OPTION_TOUCH)
        return perf_refuse(error, "unknown option -%c", optopt);
    return option != '?' || perf_refuse(error, "unknown option %s", words[optind - 1]);
}

static bool settle_check(perf_options *options, perf_error *error)
{
    perf_params untouched;
    perf_params_init(&untouched);
    const perf_params *params = &options->params;
    if (!options->check && options->limit)
        return perf_refuse(error, "--limit needs --check");
    if (options->check &&
        (params->test[0] || params->flags || params->send_memory || params->receive_memory ||
         perf_message_size(params) != perf_message_size(&untouched) || options->batch_count ||
         options->sweep.first || options->loopback || options->quiet))
        return perf_refuse(error, "--check chooses its own tests, and runs them between two ends");
    if (!options->limit)
        options->limit = 10;
    return true;
}

bool perf_options_parse(perf_options *options, int argc, char **argv, perf_error *error)
{
    static const char letters[] = ":h6lqfvNXp:c:b:" PERF_PARAMS_LETTERS;
    *options = (perf_options){.port = 13337};
    perf_params_init(&options->params);

    optind = 0;
    for (int option; (option = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
        if (!is_understood(option, argv, error) || !set_option(options, option, optarg, error))
            return false;
    }
    if (optind < argc)
        options->server = argv[optind++];
    if (optind < argc)
        return perf_refuse(error, "unexpected argument '%s'", argv[optind]);
    if ((options->server != NULL) + options->loopback + options->pair + (options->bind != NULL) > 1)
        return perf_refuse(error, "choose only one of a server's name, -l, --pair and --bind");

    perf_sweep_options *sweep = &options->sweep;
    if (!sweep->first && (sweep->compare || sweep->svg || sweep->rounds))
        return perf_refuse(error, "--compare, --svg and --rounds need --sweep");
    if (!sweep->rounds)
        sweep->rounds = 3;
    return settle_check(options, error);
}

bool perf_options_parse_line(perf_params *params, int count, char **words, perf_error *error)
{
    static const char letters[] = ":" PERF_PARAMS_LETTERS;
    optind = 0;
    for (int option;
         (option = getopt_long(count, words, letters, FIRST_PARAMS_OPTION, NULL)) != -1;) {
        if (!is_understood(option, words, error) || !perf_params_set(params, option, optarg, error))
            return false;
    }
    return optind == count || perf_refuse(error, "unexpected word '%s'", words[optind]);
}

void perf_print_help(void)
{
    puts("Usage: ferrule perf --pair -t TEST [OPTION...]   start both ends on this host\n"
         "       ferrule perf -l -t TEST [OPTION...]       one process that talks to itself\n"
         "       ferrule perf [-p PORT] [-6] [-c CPUS]     wait for one client, and serve it\n"
         "       ferrule perf HOST -t TEST [OPTION...]     be the client of the server on HOST\n"
         "       mpiexec -n 2 ferrule perf -t TEST [OPTION...]   rank 0 is the client of rank 1\n"
         "       ferrule perf --check [HOST | --pair]      verify every path between two ends\n"
         "\n"
         "Measures latency, bandwidth and message rate. UCX_TLS and UCX_NET_DEVICES choose the\n"
         "transport.\n"
         "\n"
         "Tests:");
    for (const perf_test *test = perf_tests; test->name; test++)
        printf("  %-14s%s\n", test->name, test->title);
    puts(
        "\n"
        "What to measure (these may also appear in batch files):\n"
        "  -t TEST       the test\n"
        "  -s SIZES      bytes in a message (8), as in 64K; 16,48 or 1K:16 lists its pieces\n"
        "  -n COUNT      iterations (1000000); 0 for no end\n"
        "  -w COUNT      iterations before timing starts (a tenth of -n, up to 10000)\n"
        "  -O COUNT      operations in flight at once (32 for tag, put and AM bandwidth; else 1)\n"
        "  -R RANK       the percentile to report (50)\n"
        "  -T COUNT      threads, each with its own worker (1)\n"
        "  -M MODE       the workers' thread mode: single, serialized or multi\n"
        "  -D SEND[,RECV]  the datatype: contig or iov\n"
        "  -i BYTES      the distance between the starts of iov pieces (packed)\n"
        "  -m SEND[,RECV]  the memory type: host, cuda or cuda-managed\n"
        "  -E MODE       how to wait: poll or sleep\n"
        "  -I            ask for the wake-up feature, even when polling\n"
        "  -e            ask for peer error handling\n"
        "  -z            register the buffers, and pass their handles\n"
        "  -B            register without blocking\n"
        "  -C            tags: receive with a wildcard\n"
        "  -U            tags: probe before each receive\n"
        "  -r MODE       streams: receive with recv or recv_data\n"
        "  -H BYTES      active messages: the header's size (0)\n"
        "  -y            active messages: copy the data in the handler\n"
        "  -o            remote memory: the target makes no progress calls while timing runs\n"
        "  --own-memory  remote memory: expose the program's memory, not the library's\n"
        "  --touch       write each message before sending it, and read it on arrival\n"
        "  --verify      the same, and fail unless every byte is right\n"
        "\n"
        "Where to run:\n"
        "  -c CPUS       pin the threads to these CPUs in turn; if both ends get it, client first\n"
        "  -p PORT       the server's control port (13337); 0 lets a server pick one\n"
        "  -6            use IPv6 for the control connection\n"
        "  --bind ADDR   the address on which a server listens (all)\n"
        "  -b FILE       run each line of FILE: a name, then options; several files nest\n"
        "\n"
        "Many sizes, on this host:\n"
        "  --sweep FIRST,LAST  double the size from FIRST to LAST, as in 1,64M\n"
        "  --compare FILE      take turns with another libucp, and give the ratios\n"
        "  --rounds COUNT      runs of 0.2 s at each size, of which the median counts (3)\n"
        "  --svg FILE          also write a plot\n"
        "\n"
        "Checking an installation:\n"
        "  --check             try each transport, memory and operation, and print a report\n"
        "  --limit SECONDS     how long one of them may take before it has failed (10)\n"
        "\n"
        "Output:\n"
        "  -f            final figures only\n"
        "  -v            CSV\n"
        "  -N            thousands separators\n"
        "  -X            name the transports used\n"
        "  -q            no error messages once the tests have started\n"
        "  -h, --help    this text");
}
