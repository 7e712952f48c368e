/* `ferrule info`: reads the command line and picks the reports. */
#include "info.h"
#include "commands.h"
#include "prefix.h"
#include "text.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] =
    "Usage: ferrule info [--json | --libdir | --ucx-prefix | --modules]\n"
    "       ferrule info [-v] [-d [-t NAME]] [-c [-faC] [-F TEXT]]\n"
    "       ferrule info -u FEATURES [-p] [-w] [-e] [-m SIZE]\n"
    "\n"
    "Shows the version, the loaded files, and each transport and device, usable or not and why.\n"
    "\n"
    "  --json        the same, as JSON\n"
    "  --libdir      only the folder of libucp.so.0\n"
    "  --ucx-prefix  only the folder to give to an MPI's configure, as --with-ucx=FOLDER\n"
    "  --modules     try to load each module, needed here or not, and say how it went\n"
    "  -h, --help    show this text\n"
    "\n"
    "In the formats of ucx_info:\n"
    "  -v          versions\n"
    "  -d          transports and devices\n"
    "  -t NAME       of this transport only\n"
    "  -c          settings, with their current values\n"
    "  -f            with explanations\n"
    "  -a            including Ferrule's own\n"
    "  -C            with those at their defaults commented out\n"
    "  -F TEXT       only those with TEXT in their names\n"
    "  -p          a new context\n"
    "  -w          a new worker\n"
    "  -e          an endpoint from that worker to itself\n"
    "  -m SIZE     an allocation of host memory, as in 4M\n"
    "  -u FEATURES what those four are made for, as letters: t tags, s streams, m active\n"
    "              messages, r remote memory, a atomics; also w wake-up, e error handling\n";

enum {
    OPTION_JSON = 256,
    OPTION_LIBDIR,
    OPTION_UCX_PREFIX,
    OPTION_MODULES,
};

typedef struct {
    bool help, json, libdir, ucx_prefix, modules, version, devices;
    unsigned settings; /* ucs_config_print_flags_t; zero if they are not wanted */
    const char *transport, *filter;
    const char *features;
    info_objects objects;
} request;

static bool wants_objects(const info_objects *objects)
{
    return objects->context || objects->worker || objects->endpoint || objects->memory;
}

static bool wants_ucx_format(const request *wanted)
{
    return wanted->version || wanted->devices || wanted->settings ||
           wants_objects(&wanted->objects);
}

static bool take_object_option(request *wanted, int option)
{
    switch (option) {
    case 'p':
        wanted->objects.context = true;
        return true;
    case 'w':
        wanted->objects.worker = true;
        return true;
    case 'e':
        wanted->objects.endpoint = true;
        return true;
    case 'm':
        wanted->objects.memory = optarg;
        return true;
    case 'u':
        wanted->features = optarg;
        return true;
    default:
        return false;
    }
}

static bool take_option(request *wanted, int option)
{
    switch (option) {
    case 'h':
        wanted->help = true;
        return true;
    case OPTION_JSON:
        wanted->json = true;
        return true;
    case OPTION_LIBDIR:
        wanted->libdir = true;
        return true;
    case OPTION_UCX_PREFIX:
        wanted->ucx_prefix = true;
        return true;
    case OPTION_MODULES:
        wanted->modules = true;
        return true;
    case 'v':
        wanted->version = true;
        return true;
    case 't':
        wanted->transport = optarg;
        /* fall through */
    case 'd':
        wanted->devices = true;
        return true;
    case 'F':
        wanted->filter = optarg;
        /* fall through */
    case 'c':
        wanted->settings |= UCS_CONFIG_PRINT_CONFIG;
        return true;
    case 'f':
        wanted->settings |= UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC;
        return true;
    case 'a':
        wanted->settings |= UCS_CONFIG_PRINT_HIDDEN;
        return true;
    case 'C':
        wanted->settings |= UCS_CONFIG_PRINT_COMMENT_DEFAULT;
        return true;
    default:
        return take_object_option(wanted, option);
    }
}

static int parse_features(request *wanted)
{
    if (wants_objects(&wanted->objects) != (wanted->features != NULL))
        return usage_error("info", "-u goes with -p, -w, -e or -m, and each of those needs it");
    if (!wanted->features)
        return EXIT_SUCCESS;

    for (const char *letter = wanted->features; *letter; letter++) {
        if (!info_add_feature(&wanted->objects, *letter))
            return usage_error("info", "-u: unknown feature '%c'", *letter);
    }
    if (!(wanted->objects.features & ~(uint64_t)UCP_FEATURE_WAKEUP))
        return usage_error("info", "-u needs at least one of t, s, m, r and a");
    return EXIT_SUCCESS;
}

static int parse(request *wanted, int argc, char **argv)
{
    static const struct option long_options[] = {
        {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, OPTION_JSON},
        {"libdir", no_argument, NULL, OPTION_LIBDIR},
        {"ucx-prefix", no_argument, NULL, OPTION_UCX_PREFIX},
        {"modules", no_argument, NULL, OPTION_MODULES},
        {NULL, 0, NULL, 0},
    };
    static const char letters[] = ":hvdt:cfaCF:pwem:u:";
    for (int option; (option = getopt_long(argc, argv, letters, long_options, NULL)) >= 0;) {
        if (option == ':')
            return usage_error("info", "option '-%c' needs a value", optopt);
        if (take_option(wanted, option))
            continue;
        if (optopt > 0 && optopt < OPTION_JSON)
            return usage_error("info", "unknown option '-%c'", optopt);
        return usage_error("info", "unknown option '%s'", argv[optind - 1]);
    }
    if (optind < argc)
        return usage_error("info", "unexpected argument '%s'", argv[optind]);
    int reports = wanted->json + wanted->libdir + wanted->ucx_prefix + wanted->modules;
    if (reports + wants_ucx_format(wanted) > 1)
        return usage_error("info", "--json, --libdir, --ucx-prefix and --modules cannot be "
                                   "combined with other options");
    return parse_features(wanted);
}

static ucs_status_t print_reports(const request *wanted, const ucp_config_t *config,
                                  const info_folders *folders)
{
    if (wanted->json)
        return info_print_json(config, folders);
    if (wanted->modules)
        return info_print_modules(config);
    if (!wants_ucx_format(wanted))
        return info_print_summary(config, folders);

    ucs_status_t status = wanted->devices ? info_print_devices(config, wanted->transport) : UCS_OK;
    if (status == UCS_OK && wanted->settings)
        status =
            info_print_settings(config, wanted->settings | UCS_CONFIG_PRINT_CONFIG, wanted->filter);
    if (status == UCS_OK && wants_objects(&wanted->objects))
        status = info_print_objects(config, &wanted->objects);
    return status;
}

static void name_foreign_file(const char *path, void *arg)
{
    (void)arg;
    fprintf(stderr, "  %s\n", path);
}

static int report(const request *wanted, const info_folders *folders)
{
    if (wanted->libdir || wanted->ucx_prefix) {
        puts(wanted->libdir ? folders->libdir : folders->ucx_prefix);
        return EXIT_SUCCESS;
    }
    if (!ferrule_version) {
        fputs("ferrule info: LD_PRELOAD has put another libucp in Ferrule's place:\n", stderr);
        info_list_loaded_files(name_foreign_file, NULL);
        return EXIT_FAILURE;
    }
    /* The version is given even when the settings are broken. */
    if (wanted->version) {
        info_print_version();
        if (!wanted->devices && !wanted->settings && !wants_objects(&wanted->objects))
            return EXIT_SUCCESS;
    }

    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status == UCS_OK) {
        status = print_reports(wanted, config, folders);
        ucp_config_release(config);
    }
    if (status != UCS_OK)
        fprintf(stderr, "ferrule info: %s\n", ucs_status_string(status));
    return status == UCS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int info_main(int argc, char **argv)
{
    request wanted = {0};
    int status = parse(&wanted, argc, argv);
    if (status != EXIT_SUCCESS)
        return status;
    if (wanted.help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }

    char *prefix = prefix_find();
    if (!prefix)
        return EXIT_FAILURE;
    char *libdir = text_format("%s/" FERRULE_LIBDIR, prefix);
    char *ucx_prefix = text_format("%s/" FERRULE_UCX_PREFIX, prefix);
    status = report(&wanted, &(info_folders){libdir, ucx_prefix});
    free(ucx_prefix);
    free(libdir);
    free(prefix);
    return status;
}
