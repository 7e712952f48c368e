#include "base/settings/names.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/settings/table.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* UCX's settings that mean nothing here, without their "UCX_". */
static const char ignored_names[] =
    "ACC_DEVICES ADAPTIVE_PROGRESS ADDRESS_DEBUG_INFO ADDRESS_VERSION ALLOC ALLOC_PRIO ATOMIC_MODE "
    "BCOPY_BW BCOPY_THRESH CONNECT_ALL_TO_ALL DEBUG_SIGNO ERROR_SIGNALS EXTRA_OP_ATTR_FLAGS "
    "FENCE_MODE FLUSH_WORKER_EPS GDB_COMMAND HANDLE_ERRORS KEEPALIVE_NUM_EPS LISTENER_BACKLOG "
    "LOG_BUFFER LOG_DATA_SIZE LOG_FILE_FILTER LOG_FILE_ROTATE LOG_FILE_SIZE LOG_LEVEL_TRIGGER "
    "LOG_PRINT_ENABLE MAX_EAGER_RAILS MEMTYPE_CACHE MODULES "
    "MODULE_DIR NODE_LOCAL_ID NT_BUFFER_TRANSFER_MIN NUM_EPS NUM_PPN PLUGIN_PATH PREFER_OFFLOAD "
    "PRINT_TRANSPORT_TABLES PROTOS PROTO_ENABLE PROTO_INFO RECOVERY_RETRIES RESOLVE_REMOTE_EP_ID "
    "RNDV_ALIGN_THRESH RNDV_MEMTYPE_DIRECT_SIZE RNDV_PERF_DIFF RNDV_PUT_FORCE_FLUSH RNDV_SCHEME "
    "RNDV_THRESH_FALLBACK RX_MPOOL_SIZES SA_DATA_VERSION SELECT_DISTANCE_MD "
    "SINGLE_NET_DEVICE SOCKADDR_TLS_PRIORITY TCP_ALLOC TCP_BRIDGE_ENABLE TCP_CONN_NB "
    "TCP_EP_BIND_SRC_ADDR TCP_FAILURE TCP_KEEPCNT TCP_KEEPIDLE TCP_KEEPINTVL TCP_PREFER_DEFAULT "
    "TCP_PUT_ENABLE TCP_SENDV_THRESH TCP_SYN_CNT TCP_USER_TIMEOUT TOPO_PRIO UNIFIED_MODE "
    "USE_MT_MUTEX WARN_INVALID_CONFIG WIREUP_VIA_AM_LANE ZCOPY_THRESH";

static const char ignored_families[] =
    "ASYNC_* BUILTIN_* CM_* CMA_* CUDA_* DC_* DISTANCE_* DYNAMIC_TL_* EFA_* ERROR_MAIL_* GAUDI_* "
    "GDR_* GGA_* GVA_* IB_* KNEM_* MAX_* MEM_* MEMTRACK_* MEMTYPE_* MIN_* MLX5_* MM_* MODULE_* "
    "MPOOL_* MULTI_* POSIX_* PROFILE_* PROTO_* RC_* RCACHE_* RDMA_CM_* RDMACM_* REG_* RKEY_* RMA_* "
    "RNDV_FRAG_* RNDV_PIPELINE_* ROCM_* SELF_* SM_* SOCKADDR_* SOCKCM_* SRD_* STATS_* SYSV_* "
    "TCP_CM_* TCP_MAX_* TCP_RX_* TCP_TX_* TM_* UD_* UGNI_* VFS_* XPMEM_* ZE_*";

/* What module files, build systems, bindings, UCC and Ferrule's launcher set. */
static const char unrelated_names[] =
    "FERRULE_PYTHON FERRULE_REPORT_TO FERRULE_RUN_* UCX_PY_* UCC_* *_UCC_* *_BASE *_BIN *_BRANCH "
    "*_COMMIT *_DIR *_*FLAGS *_HOME "
    "*_INC *_INCLUDE* *_INSTALL* *_LIB *_LIBDIR *_LIBRAR* *_LIBS *_PATH *_PREFIX *_ROOT *_VER "
    "*_VERSION";

/* A name this close to one in the table is a typo, even if it falls in one of the families. */
enum {
    TYPO_DISTANCE = 2
};

typedef struct {
    const char *prefix;
    fr_text key;
    unsigned distance;
} suggestion;

fr_text fr_name_key(fr_text name)
{
    if (!fr_text_skip(&name, "UCX_"))
        fr_text_skip(&name, "FERRULE_");
    return name;
}

/* Names are compared without their prefix, so that FERRULE_TLS suggests UCX_TLS. */
static void consider(suggestion *best, fr_text name, const char *prefix, fr_text key)
{
    unsigned distance = fr_text_distance(fr_name_key(name), key);
    if (distance < best->distance)
        *best = (suggestion){prefix, key, distance};
}

static suggestion nearest_in_table(fr_text name)
{
    suggestion best = {"", {"", 0}, UINT_MAX};
    for (size_t row = 0; row < fr_setting_count; row++) {
        const char *known = fr_setting_table[row].name;
        consider(&best, name, known[0] == 'U' ? "UCX_" : "FERRULE_",
                 fr_name_key(fr_text_of(known)));
    }
    return best;
}

static bool looks_like_typo(fr_text name)
{
    /* Two changes would turn any three letters with one in common into "TLS". */
    unsigned limit = fr_name_key(name).length > 4 ? TYPO_DISTANCE : 1;
    return nearest_in_table(name).distance <= limit;
}

fr_name_kind fr_name_classify(fr_text name)
{
    fr_assert(!fr_setting_find(name));
    fr_text key = name;
    bool is_ucx = fr_text_skip(&key, "UCX_");
    if (is_ucx && fr_text_matches_any(ignored_names, key))
        return FR_NAME_IGNORED;
    if (looks_like_typo(name))
        return FR_NAME_UNKNOWN;
    if (is_ucx && fr_text_matches_any(ignored_families, key))
        return FR_NAME_IGNORED;
    return fr_text_matches_any(unrelated_names, name) ? FR_NAME_UNRELATED : FR_NAME_UNKNOWN;
}

void fr_name_warn_unknown(fr_text name, const char *origin)
{
    suggestion best = nearest_in_table(name);
    for (fr_text list = fr_text_of(ignored_names), key; fr_text_next_item(&list, &key);)
        consider(&best, name, "UCX_", key);
    fr_warn_once("unknown setting %.*s in %s; did you mean %s%.*s?", FR_TEXT_ARGS(name), origin,
                 best.prefix, FR_TEXT_ARGS(best.key));
}

/* Remembers messages by their hash. Once it is full, warnings repeat rather than vanish. */
static bool is_new(const char *message)
{
    static _Atomic uint64_t seen[128];

    uint64_t hash = fr_checksum(message, strlen(message));
    for (size_t i = 0; i < fr_count_of(seen); i++) {
        uint64_t held = 0;
        if (atomic_compare_exchange_strong(&seen[i], &held, hash))
            return true;
        if (held == hash)
            return false;
    }
    return true;
}

void fr_warn_once(const char *format, ...)
{
    if (!fr_log_enabled(UCS_LOG_LEVEL_WARN))
        return;

    char message[768];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (is_new(message))
        fr_warn("%s", message);
}
