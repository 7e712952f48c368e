/* Settings: read from ucx.conf, the environment and ucp_config_modify(), and kept parsed. */
#ifndef FR_BASE_SETTINGS_SETTINGS_H
#define FR_BASE_SETTINGS_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <ucs/config/types.h>
#include <ucs/type/status.h>

/* The transports that UCX_TLS can allow. */
enum {
    FR_TLS_SELF = 1 << 0,
    FR_TLS_SHM = 1 << 1,
    FR_TLS_CMA = 1 << 2, /* single-copy transfers between processes that share memory */
    FR_TLS_TCP = 1 << 3,
    FR_TLS_FABRIC = 1 << 4,   /* libfabric, on RDMA hardware */
    FR_TLS_OFI = 1 << 5,      /* libfabric, asked for by name: any provider will do */
    FR_TLS_CUDA = 1 << 6,     /* device buffers */
    FR_TLS_CUDA_IPC = 1 << 7, /* device-to-device copies between processes on one host */
};

/* The values "inf" and "auto", for sizes, counts and times. */
#define FR_INF UINT64_MAX
#define FR_AUTO (UINT64_MAX - 1)

/* A value that can differ between peers on this host and peers on others. */
typedef struct {
    uint64_t intra, inter;
} fr_by_distance;

typedef struct {
    uint16_t first, last; /* both zero: any port */
} fr_port_range;

enum {
    FR_MAX_SETTINGS = 40,
    FR_MAX_RAILS = 8, /* the most interfaces or cards that one transfer is striped over */
};

/* Times are in nanoseconds and sizes in bytes. The structure owns its strings. */
typedef struct fr_settings {
    unsigned transports;
    const char *net_devices; /* test with fr_settings_allow_device() */
    const char *shm_devices;
    const char *self_devices;
    ucs_log_level_t log_level;
    const char *log_file;
    fr_by_distance rndv_thresh;
    uint64_t rndv_send_nbr_thresh; /* may be FR_INF or FR_AUTO */
    unsigned rndv_rails, rma_rails;
    uint64_t unexpected_budget;
    uint64_t keepalive_interval;
    uint64_t connect_timeout;
    uint64_t linger;
    uint64_t spin;
    uint64_t shm_bypass;
    const char *shm_dir;
    const char *module_dir;
    fr_port_range tcp_port_range;
    int tcp_families[2]; /* AF_INET and AF_INET6 by preference; AF_UNSPEC where one is left out */
    uint64_t tcp_sndbuf, tcp_rcvbuf;
    bool tcp_nodelay;
    bool ofi_routed, ofi_strict;
    const char *bootstrap; /* a method's name in either case, or a path, which has a slash */
    uint64_t bootstrap_rank, bootstrap_size;
    const char *bootstrap_root, *bootstrap_job, *bootstrap_mpi_library;
    uint64_t bootstrap_timeout;

    /* Private to the settings code. */
    bool warn_unused;
    uint64_t seg_size;
    char *texts[FR_MAX_SETTINGS]; /* by row of the table; null where the default stands */
} fr_settings;

/*
 * Fills `settings` from the defaults, the ucx.conf files, `filename` and the environment, where
 * PREFIX_UCX_KEY overrides UCX_KEY. `prefix` and `filename` may be null. Failures are logged, and
 * leave nothing to release.
 */
ucs_status_t fr_settings_read(fr_settings *settings, const char *prefix, const char *filename);

/* Changes one setting, named without its "UCX_". On failure the old value stays. */
ucs_status_t fr_settings_modify(fr_settings *settings, const char *name, const char *value);

ucs_status_t fr_settings_copy(fr_settings *copy, const fr_settings *settings);
void fr_settings_release(fr_settings *settings);

void fr_settings_print(const fr_settings *settings, FILE *stream, const char *title,
                       ucs_config_print_flags_t flags);

/* The text that a setting was given, for messages. `name` is as for fr_settings_modify(). */
const char *fr_settings_text(const fr_settings *settings, const char *name);

/* Whether a device list, such as "eth0,ib[0-1]" or "^docker0", admits `device`. */
bool fr_settings_allow_device(const char *list, const char *device);

#endif
