#include "base/settings/table.h"

#include "base/settings/settings.h"

#define FIELD(name) offsetof(fr_settings, name)

/* docs/settings.md is generated from these rows: build the target `settings-reference`. */
const fr_setting fr_setting_table[] = {
    {"UCX_LOG_FILE", "", &fr_type_string, FIELD(log_file),
     "Where messages go: a file to append to, which may follow file:, or stdout or stderr. Empty "
     "means stderr. In a file's name, %p stands for the process id, %h for the host, %e for the "
     "program, %u and %i for the user's name and id, %c for the first allowed CPU and %t for the "
     "time of starting."},
    {"UCX_LOG_LEVEL", "warn", &fr_type_log_level, FIELD(log_level),
     "The least serious kind of message to print."},
    {"UCX_WARN_UNUSED_ENV_VARS", "y", &fr_type_bool, FIELD(warn_unused),
     "Whether to warn about names that look like settings but are not."},

    {"UCX_TLS", "all", &fr_type_transports, FIELD(transports),
     "The transports that may be used. Among those allowed, each peer gets the fastest that "
     "reaches it."},
    {"UCX_NET_DEVICES", "all", &fr_type_devices, FIELD(net_devices),
     "The network interfaces that TCP may use, and the RDMA devices that libfabric may use."},
    {"UCX_SHM_DEVICES", "all", &fr_type_devices, FIELD(shm_devices),
     "The devices that shared memory may use. There is one, named memory."},
    {"UCX_SELF_DEVICES", "all", &fr_type_devices, FIELD(self_devices),
     "The devices through which a worker may reach itself. There is one, named memory."},
    {"UCX_RNDV_THRESH", "auto", &fr_type_threshold, FIELD(rndv_thresh),
     "The size from which a message waits for its receive and then moves straight into it. intra "
     "applies to peers on this host and inter to the others; auto leaves it to the transport."},
    {"UCX_RNDV_SEND_NBR_THRESH", "256K", &fr_type_size, FIELD(rndv_send_nbr_thresh),
     "The same threshold for the sends that ask to complete quickly, such as those of "
     "ucp_tag_send_nbr and of Open MPI's MPI_Send. It applies where UCX_RNDV_THRESH is auto."},
    {"UCX_MAX_RNDV_RAILS", "auto", &fr_type_rails, FIELD(rndv_rails),
     "Over how many network interfaces or RDMA cards this worker may stripe a long message. auto "
     "means all that lead to the peer, up to 8."},
    {"UCX_MAX_RMA_RAILS", "auto", &fr_type_rails, FIELD(rma_rails),
     "The same for the data of puts and gets."},
    {"UCX_SEG_SIZE", "8K", &fr_type_size, FIELD(seg_size),
     "Checked and reported for the programs that set it and read it back. It has no effect."},
    {"UCX_KEEPALIVE_INTERVAL", FR_DEFAULT_KEEPALIVE, &fr_type_keepalive, FIELD(keepalive_interval),
     "How long a TCP connection may be silent before the kernel checks that the peer's host is "
     "still there."},
    {"UCX_TCP_PORT_RANGE", "0", &fr_type_ports, FIELD(tcp_port_range),
     "The ports on which workers accept TCP connections. Each worker needs one."},
    {"UCX_TCP_AF_PRIO", "inet,inet6", &fr_type_families, FIELD(tcp_families),
     "The address families that TCP may use, the preferred one first."},
    {"UCX_TCP_SNDBUF", "auto", &fr_type_size, FIELD(tcp_sndbuf),
     "The size of each socket's send buffer, up to the kernel's limit; auto lets the kernel adjust "
     "it."},
    {"UCX_TCP_RCVBUF", "auto", &fr_type_size, FIELD(tcp_rcvbuf),
     "The size of each socket's receive buffer, up to the kernel's limit; auto lets the kernel "
     "adjust it."},
    {"UCX_TCP_NODELAY", "y", &fr_type_bool, FIELD(tcp_nodelay),
     "Whether the kernel sends small segments at once, instead of waiting to combine them."},

    {"FERRULE_UNEXPECTED_BUDGET", "32M", &fr_type_size_limit, FIELD(unexpected_budget),
     "How many bytes one endpoint may have waiting unreceived at this worker. Beyond that, its "
     "sends wait for their receives. The budget grows when waiting cannot help, by up to a quarter "
     "of the memory that the process may use."},
    {"FERRULE_CONNECT_TIMEOUT", "30s", &fr_type_period, FIELD(connect_timeout),
     "How long a TCP connection may go unanswered by the peer's kernel. If its host is then found "
     "to be alive, the peer may be merely busy, so there is one warning and the attempt goes on. "
     "It is also how long an endpoint whose connection was reset looks for a way to its peer."},
    {"FERRULE_LINGER", "10s", &fr_type_time, FIELD(linger),
     "How long ucp_worker_destroy waits for the peer's kernel to accept TCP data already sent."},
    {"FERRULE_SPIN", "50us", &fr_type_time, FIELD(spin),
     "How long a worker that has just had traffic may watch for more before it agrees to sleep, "
     "up to 1 ms. It does so less and less often while that brings nothing."},
    {"FERRULE_SHM_BYPASS", "auto", &fr_type_switch, FIELD(shm_bypass),
     "Whether messages of middling size cross shared memory by way of main memory, instead of "
     "from cache to cache. It needs x86-64. auto does so only on AMD's Zen, while the two ends are "
     "found to be on different dies."},
    {"FERRULE_SHM_DIR", "", &fr_type_string, FIELD(shm_dir),
     "A folder shared between containers. Workers put their sockets in it, so that they can use "
     "shared memory across network namespaces."},
    {"FERRULE_MODULE_DIR", "", &fr_type_string, FIELD(module_dir),
     "The folder that holds the modules. Empty means the folder named modules beside libucp."},
    {"FERRULE_OFI_ROUTED", "n", &fr_type_bool, FIELD(ofi_routed),
     "Whether every RDMA card reaches every card of the other hosts, even on another IP subnet. "
     "Otherwise a worker chooses only among the cards on the first one's subnet."},
    {"FERRULE_OFI_STRICT", "n", &fr_type_bool, FIELD(ofi_strict),
     "Whether to switch on the registration modes that RDMA hardware demands, even if the "
     "libfabric provider can do without them. It is for trying those paths on a software "
     "provider."},

    {"FERRULE_BOOTSTRAP", "auto", &fr_type_method, FIELD(bootstrap),
     "How the processes of a job find each other; auto goes by the launcher."},
    {"FERRULE_BOOTSTRAP_RANK", "auto", &fr_type_count, FIELD(bootstrap_rank),
     "For bootstrap over TCP: this process's rank, from 0; auto takes the launcher's."},
    {"FERRULE_BOOTSTRAP_SIZE", "auto", &fr_type_count, FIELD(bootstrap_size),
     "For bootstrap over TCP: the number of ranks; auto takes the launcher's."},
    {"FERRULE_BOOTSTRAP_ROOT", "", &fr_type_host_port, FIELD(bootstrap_root),
     "For bootstrap over TCP: where rank 0 listens, and the others call."},
    {"FERRULE_BOOTSTRAP_JOB", "", &fr_type_name, FIELD(bootstrap_job),
     "For bootstrap over TCP: a name for the job. Rank 0 turns away callers that have another."},
    {"FERRULE_BOOTSTRAP_TIMEOUT", "60s", &fr_type_period, FIELD(bootstrap_timeout),
     "For bootstrap over TCP: how long a rank waits for all the others to join."},
    {"FERRULE_BOOTSTRAP_MPI_LIBRARY", "", &fr_type_string, FIELD(bootstrap_mpi_library),
     "For bootstrap through MPI: the library to load if the program has none. Empty means the "
     "system's library that suits the launcher."},
};

const size_t fr_setting_count = sizeof fr_setting_table / sizeof *fr_setting_table;

_Static_assert(sizeof fr_setting_table <= FR_MAX_SETTINGS * sizeof(fr_setting),
               "fr_settings keeps one text for each row");

const fr_setting *fr_setting_find(fr_text name)
{
    for (size_t row = 0; row < fr_setting_count; row++) {
        if (fr_text_is(name, fr_setting_table[row].name))
            return &fr_setting_table[row];
    }
    return NULL;
}
