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

    /* UCX's several transports for shared memory and RDMA, in bits above the FR_TLS_ ones. */
    POSIX = 1 << 16,
    SYSV = 1 << 17,
    RC_VERBS = 1 << 18,
    RC_MLX5 = 1 << 19,
    UD_VERBS = 1 << 20,
    UD_MLX5 = 1 << 21,
    DC = 1 << 22,
    ALL_SHM = POSIX | SYSV,
    ALL_RDMA = RC_VERBS | RC_MLX5 | UD_VERBS | UD_MLX5 | DC,
};

/*
 * Asking for one of UCX's transports admits whichever of Ferrule's does the same job. That one is
 * excluded only when UCX would have nothing left for the job: "^posix" leaves it "sysv".
 */
typedef struct {
    const char *name;
    unsigned admits, excludes;
} transport_name;

static const transport_name transport_names[] = {{"tcp", FR_TLS_TCP, FR_TLS_TCP},
                                                 {"self", FR_TLS_SELF, FR_TLS_SELF},
                                                 {"shm", SAME_HOST, SAME_HOST},
                                                 {"sm", SAME_HOST, SAME_HOST},
                                                 {"posix", FR_TLS_SHM, POSIX},
                                                 {"mm", FR_TLS_SHM, FR_TLS_SHM},
                                                 {"cma", FR_TLS_CMA, FR_TLS_CMA},
                                                 {"sysv", FR_TLS_SHM, SYSV},
                                                 {"xpmem", FR_TLS_SHM, 0},
                                                 {"knem", FR_TLS_CMA, 0},
                                                 {"ofi", FR_TLS_FABRIC | FR_TLS_OFI, FR_TLS_FABRIC},
                                                 {"ib", FR_TLS_FABRIC, FR_TLS_FABRIC},
                                                 {"rc", FR_TLS_FABRIC, RC_VERBS | RC_MLX5},
                                                 {"rc_v*", FR_TLS_FABRIC, RC_VERBS},
                                                 {"rc_x", FR_TLS_FABRIC, RC_MLX5},
                                                 {"rc_mlx5", FR_TLS_FABRIC, RC_MLX5},
                                                 {"rc_*", FR_TLS_FABRIC, 0},
                                                 {"ud", FR_TLS_FABRIC, UD_VERBS | UD_MLX5},
                                                 {"ud_v*", FR_TLS_FABRIC, UD_VERBS},
                                                 {"ud_*", FR_TLS_FABRIC, UD_MLX5},
                                                 {"dc", FR_TLS_FABRIC, DC},
                                                 {"dc_*", FR_TLS_FABRIC, DC},
                                                 {"srd", FR_TLS_FABRIC, 0},
                                                 {"cuda", DEVICE, DEVICE},
                                                 {"cuda_copy", FR_TLS_CUDA, DEVICE},
                                                 {"cuda_ipc", FR_TLS_CUDA_IPC, FR_TLS_CUDA_IPC},
                                                 {"gdr_copy", FR_TLS_CUDA, 0},
                                                 {"all", EVERYTHING, 0},
                                                 {NULL, 0, 0}};

/* Job scripts name these for hardware that Ferrule does not drive. */
static const char absent_transports[] =
    "gga gga_* cm rdmacm sockcm rocm rocm_* ze ze_* gaudi gaudi_* ugni ugni_*";

static bool is_negated(const char *list)
{
    return list[0] == '^';
}

/* A ^ at the start of the list excludes every name; further on, only the name that follows. */
static bool next_name(const char *whole, fr_text *rest, fr_text *name, bool *excluded)
{
    *excluded = is_negated(whole);
    while (fr_text_next_item(rest, name)) {
        *excluded |= fr_text_skip(name, "^");
        if (name->length > 0)
            return true;
    }
    return false;
}

static void warn_unknown_transport(fr_text name)
{
    const transport_name *nearest = transport_names;
    for (const transport_name *known = transport_names; known->name; known++) {
        if (!strchr(known->name, '*') && fr_text_distance(name, fr_text_of(known->name)) <
                                             fr_text_distance(name, fr_text_of(nearest->name)))
            nearest = known;
    }
    if (fr_text_distance(name, fr_text_of(nearest->name)) <= 2)
        fr_warn_once("UCX_TLS names the unknown transport '%.*s'; did you mean %s?",
                     FR_TEXT_ARGS(name), nearest->name);
    else
        fr_warn_once("UCX_TLS names the unknown transport '%.*s'; `ferrule info` lists them",
                     FR_TEXT_ARGS(name));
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
    unsigned admitted = is_negated(text) ? EVERYTHING : 0, excluded = 0;
    bool excludes;
    for (fr_text rest = fr_text_of(text), name; next_name(text, &rest, &name, &excludes);) {
        fr_text_skip(&name, "\\");
        /* Ferrule's transports need no other to connect, so ":aux" selects nothing. */
        if (fr_text_matches(fr_text_of("*:aux"), name))
            continue;
        const transport_name *known = find_transport(name);
        if (known && excludes)
            excluded |= known->excludes;
        else if (known)
            admitted |= known->admits;
    }
    if ((excluded & ALL_SHM) == ALL_SHM)
        excluded |= FR_TLS_SHM;
    if ((excluded & ALL_RDMA) == ALL_RDMA)
        excluded |= FR_TLS_FABRIC;
    *(unsigned *)field = admitted & ~excluded;
    return true;
}

const fr_setting_type fr_type_transports = {
    parse_transports, "all, or a list of self, shm, posix, cma, tcp, ofi, cuda and UCX's other "
                      "transport names; a leading ^ excludes the whole list"};

/* As in UCX, [2-11] is any number from 2 to 11, which a shell pattern cannot say. */
static bool fits(fr_text pattern, const char *device) // NOLINT(misc-no-recursion)
{
    fr_text head, tail;
    double low, high, number;
    if (!(fr_text_split(pattern, '[', &head, &tail) && fr_text_take_digits(&tail, &low) &&
          fr_text_skip(&tail, "-") && fr_text_take_digits(&tail, &high) &&
          fr_text_skip(&tail, "]")))
        return fr_text_matches(pattern, fr_text_of(device));
    for (size_t start = 0; device[start]; start++) {
        fr_text rest = fr_text_of(device + start);
        if (fr_text_take_digits(&rest, &number) && low <= number && number <= high &&
            fr_text_matches(head, (fr_text){device, start}) && fits(tail, rest.at))
            return true;
    }
    return false;
}

/* Some programs append a port, as in "eth0:1", to every device name. */
static bool is_named(const char *device, fr_text name)
{
    fr_text portless, port;
    fr_text_split(name, ':', &portless, &port);
    return fits(name, device) || fits(portless, device);
}

/* As in UCX, "all" cannot be excluded. */
bool fr_settings_allow_device(const char *list, const char *device)
{
    bool admitted = is_negated(list), excludes;
    for (fr_text rest = fr_text_of(list), name; next_name(list, &rest, &name, &excludes);) {
        if (excludes && is_named(device, name))
            return false;
        admitted |= !excludes && (fr_text_is(name, "all") || is_named(device, name));
    }
    return admitted;
}
