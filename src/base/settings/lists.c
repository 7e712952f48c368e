/* Lists that admit transports and devices, or, after a leading ^, exclude them. */
#include "base/settings/names.h"
#include "base/settings/settings.h"
#include "base/settings/text.h"
#include "base/settings/types.h"

#include <string.h>

enum {
    SAME_HOST = FR_TLS_SHM | FR_TLS_CMA,
    DEVICE = FR_TLS_CUDA | FR_TLS_CUDA_IPC,
    EVERYTHING = FR_TLS_SELF | SAME_HOST | FR_TLS_TCP | FR_TLS_FABRIC | DEVICE,
};

/*
 * Asking for one of UCX's transports admits whichever of Ferrule's does the same job, but only
 * excluding Ferrule's own name excludes it: "^xpmem" must leave shared memory alone.
 */
typedef struct {
    const char *name;
    unsigned admits, excludes;
} transport_name;

static const transport_name transport_names[] = {{"tcp", FR_TLS_TCP, FR_TLS_TCP},
                                                 {"self", FR_TLS_SELF, FR_TLS_SELF},
                                                 {"shm", SAME_HOST, SAME_HOST},
                                                 {"sm", SAME_HOST, SAME_HOST},
                                                 {"posix", FR_TLS_SHM, FR_TLS_SHM},
                                                 {"mm", FR_TLS_SHM, FR_TLS_SHM},
                                                 {"cma", FR_TLS_CMA, FR_TLS_CMA},
                                                 {"sysv", FR_TLS_SHM, 0},
                                                 {"xpmem", FR_TLS_SHM, 0},
                                                 {"knem", FR_TLS_CMA, 0},
                                                 {"ofi", FR_TLS_FABRIC | FR_TLS_OFI, FR_TLS_FABRIC},
                                                 {"ib", FR_TLS_FABRIC, FR_TLS_FABRIC},
                                                 {"rc", FR_TLS_FABRIC, 0},
                                                 {"rc_*", FR_TLS_FABRIC, 0},
                                                 {"ud", FR_TLS_FABRIC, 0},
                                                 {"ud_*", FR_TLS_FABRIC, 0},
                                                 {"dc", FR_TLS_FABRIC, 0},
                                                 {"dc_*", FR_TLS_FABRIC, 0},
                                                 {"srd", FR_TLS_FABRIC, 0},
                                                 {"cuda", DEVICE, DEVICE},
                                                 {"cuda_copy", FR_TLS_CUDA, DEVICE},
                                                 {"cuda_ipc", FR_TLS_CUDA_IPC, FR_TLS_CUDA_IPC},
                                                 {"gdr_copy", FR_TLS_CUDA, 0},
                                                 {"all", EVERYTHING, EVERYTHING},
                                                 {NULL, 0, 0}};

/* Job scripts name these for hardware that Ferrule does not drive. */
static const char absent_transports[] =
    "gga gga_* cm rdmacm sockcm rocm rocm_* ze ze_* gaudi gaudi_* ugni ugni_*";

/* Takes the next name. The ^ that negates a list may be repeated before each name. */
static bool next_name(fr_text *list, fr_text *name)
{
    while (fr_text_next_item(list, name)) {
        fr_text_skip(name, "^");
        if (name->length > 0)
            return true;
    }
    return false;
}

static bool is_negated(const char *list)
{
    return list[0] == '^';
}

/* A list such as "tcp,^shm" has no single meaning. */
static bool is_well_formed(const char *text)
{
    fr_text list = fr_text_of(text), name;
    return (is_negated(text) || !strchr(text, '^')) && next_name(&list, &name);
}

static void warn_unknown_transport(fr_text name)
{
    const transport_name *nearest = transport_names;
    for (const transport_name *known = transport_names; known->name; known++) {
        if (fr_text_distance(name, fr_text_of(known->name)) <
            fr_text_distance(name, fr_text_of(nearest->name)))
            nearest = known;
    }
    fr_warn_once("UCX_TLS names the unknown transport '%.*s'; did you mean %s?", FR_TEXT_ARGS(name),
                 nearest->name);
}

static const transport_name *find_transport(fr_text name)
{
    for (const transport_name *known = transport_names; known->name; known++) {
        if (fr_text_matches_any(known->name, name))
            return known;
    }
    if (!fr_text_matches_any(absent_transports, name))
        warn_unknown_transport(name);
    return NULL;
}

static bool parse_transports(const char *text, void *field)
{
    if (!is_well_formed(text))
        return false;

    unsigned admitted = 0, excluded = 0;
    for (fr_text list = fr_text_of(text), name, use; next_name(&list, &name);) {
        fr_text_skip(&name, "\\");
        bool wireup_only = fr_text_split(name, ':', &name, &use);
        if (wireup_only && !fr_text_is(use, "aux"))
            return false;
        /* Ferrule's transports need no other to connect, so ":aux" selects nothing. */
        const transport_name *known = find_transport(name);
        if (known && !wireup_only) {
            admitted |= known->admits;
            excluded |= known->excludes;
        }
    }
    *(unsigned *)field = is_negated(text) ? EVERYTHING & ~excluded : admitted;
    return true;
}

static bool parse_devices(const char *text, void *field)
{
    *(const char **)field = text;
    return is_well_formed(text);
}

const fr_setting_type fr_type_transports = {
    parse_transports, "all, or a list of self, shm, posix, cma, tcp, ofi, cuda and UCX's other "
                      "transport names; a leading ^ excludes the whole list"};
const fr_setting_type fr_type_devices = {
    parse_devices, "all, or a list of names, which may hold * or a range such as [0-3]; a leading "
                   "^ excludes the whole list"};

/* Some programs append a port, as in "eth0:1", to every device name. */
static bool mentions(const char *text, const char *device)
{
    for (fr_text list = fr_text_of(text), name, portless, port; next_name(&list, &name);) {
        fr_text_split(name, ':', &portless, &port);
        if (fr_text_matches(name, fr_text_of(device)) ||
            fr_text_matches(portless, fr_text_of(device)))
            return true;
    }
    return false;
}

static bool mentions_all(const char *text)
{
    for (fr_text list = fr_text_of(text), name; next_name(&list, &name);) {
        if (fr_text_is(name, "all"))
            return true;
    }
    return false;
}

bool fr_settings_allow_device(const char *list, const char *device)
{
    return (mentions_all(list) || mentions(list, device)) != is_negated(list);
}
