/*
 * Usage: bench_plain_fabric CLIENT_CPU SERVER_CPU put|get SIZE WINDOW WARM_UP COUNT
 *
 * A window of fi_write or fi_read between two processes, with nothing of Ferrule. It does what
 * `ferrule perf` does: each end registers one buffer, an operation leaves the window when its
 * buffer may be reused, and the clock stops when all have reached the other end. It prints the
 * seconds for one operation, the provider and libfabric's version.
 */
#include <errno.h>
#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    COMPLETIONS = 64,
    POLLS_PER_LOOK = 1024, /* at the control socket */
    PAGE = 4096,
};

typedef struct {
    char name[128];
    uint64_t address, key;
} introduction;

typedef struct {
    int control;
    bool puts;
    size_t size, window;
    unsigned char *buffer;
    struct fi_info *info;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct fid_mr *mr;
    fi_addr_t peer;
    introduction theirs;
    size_t in_flight;
} end;

/* Takes libfabric's convention: an error is a negated errno. */
static void check(ssize_t result, const char *action)
{
    if (result >= 0)
        return;
    fprintf(stderr, "bench_plain_fabric: cannot %s: %s\n", action, fi_strerror((int)-result));
    _exit(EXIT_FAILURE);
}

static void require(bool succeeded, const char *action)
{
    if (!succeeded)
        check(errno ? -errno : -FI_EIO, action);
}

static size_t number(const char *word)
{
    char *rest;
    size_t value = strtoull(word, &rest, 10);
    check(rest == word || *rest ? -FI_EINVAL : 0, "read a number");
    return value;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static unsigned char byte_at(size_t offset)
{
    return (unsigned char)(1 + offset % 251);
}

/* FI_PROVIDER chooses the provider. The last write stands for a flush, so writes must keep order.
 */
static void open_endpoint(end *self)
{
    struct fi_info *hints = fi_allocinfo();
    require(hints, "allocate memory");
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = FI_ORDER_RMA_WAW;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    check(fi_getinfo(FI_VERSION(1, 11), NULL, NULL, 0, hints, &self->info), "find a provider");
    fi_freeinfo(hints);

    struct fid_fabric *fabric;
    struct fi_av_attr addresses = {.type = self->info->domain_attr->av_type};
    struct fi_cq_attr queue = {.size = self->info->tx_attr->size, .format = FI_CQ_FORMAT_CONTEXT};
    check(fi_fabric(self->info->fabric_attr, &fabric, NULL), "open the fabric");
    check(fi_domain(fabric, self->info, &self->domain, NULL), "open the domain");
    check(fi_av_open(self->domain, &addresses, &self->av, NULL), "open the address vector");
    check(fi_cq_open(self->domain, &queue, &self->cq, NULL), "open the completion queue");
    check(fi_endpoint(self->domain, self->info, &self->ep, NULL), "open the endpoint");
    check(fi_ep_bind(self->ep, &self->av->fid, 0), "bind the address vector");
    check(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV), "bind the queue");
    check(fi_enable(self->ep), "enable the endpoint");
}

static void open_buffer(end *self, bool is_source)
{
    self->buffer = aligned_alloc(PAGE, (self->size / PAGE + 1) * PAGE);
    require(self->buffer, "allocate memory");
    for (size_t i = 0; i < self->size; i++)
        self->buffer[i] = is_source ? byte_at(i) : 0;
    const uint64_t access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    check(fi_mr_reg(self->domain, self->buffer, self->size, access, 0, 1, 0, &self->mr, NULL),
          "register memory");
}

static void meet_peer(end *self)
{
    bool virtual_addresses = self->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    introduction own = {.address = virtual_addresses ? (uintptr_t)self->buffer : 0,
                        .key = fi_mr_key(self->mr)};
    check(fi_getname(&self->ep->fid, own.name, &(size_t){sizeof own.name}), "name the endpoint");
    require(send(self->control, &own, sizeof own, MSG_NOSIGNAL) == sizeof own &&
                recv(self->control, &self->theirs, sizeof own, MSG_WAITALL) == sizeof own,
            "hear from the other end");
    require(fi_av_insert(self->av, self->theirs.name, 1, &self->peer, 0, NULL) == 1,
            "enter the other end's address");
}

static void progress(end *self)
{
    struct fi_cq_entry entries[COMPLETIONS];
    ssize_t count = fi_cq_read(self->cq, entries, COMPLETIONS);
    if (count == -FI_EAGAIN)
        return;
    check(count, "complete an operation");
    self->in_flight -= (size_t)count;
}

static ssize_t start(end *self, bool last)
{
    struct iovec here = {self->buffer, self->size};
    struct fi_rma_iov there = {self->theirs.address, self->size, self->theirs.key};
    void *descriptor = fi_mr_desc(self->mr);
    struct fi_msg_rma message = {.msg_iov = &here,
                                 .desc = &descriptor,
                                 .iov_count = 1,
                                 .addr = self->peer,
                                 .rma_iov = &there,
                                 .rma_iov_count = 1,
                                 .context = self};
    if (!self->puts)
        return fi_readmsg(self->ep, &message, FI_COMPLETION);
    return fi_writemsg(self->ep, &message, FI_COMPLETION | (last ? FI_DELIVERY_COMPLETE : 0));
}

static void run(end *self, size_t count)
{
    for (size_t started = 0; started < count;) {
        ssize_t result =
            self->in_flight < self->window ? start(self, started + 1 == count) : -FI_EAGAIN;
        if (result == -FI_EAGAIN) {
            progress(self);
            continue;
        }
        check(result, "start an operation");
        self->in_flight++;
        started++;
    }
    while (self->in_flight > 0)
        progress(self);
}

/* A provider in software moves data only while it is polled. */
static void serve(end *self)
{
    while (poll(&(struct pollfd){.fd = self->control, .events = POLLIN}, 1, 0) == 0) {
        for (int i = 0; i < POLLS_PER_LOOK; i++)
            progress(self);
    }
}

static void verify(const end *self)
{
    for (size_t i = 0; i < self->size; i++)
        check(self->buffer[i] == byte_at(i) ? 0 : -FI_EIO, "find the bytes that were sent");
}

static void pin(size_t cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "run on the chosen CPU");
}

int main(int argc, char **argv)
{
    if (argc != 8 || (strcmp(argv[3], "put") != 0 && strcmp(argv[3], "get") != 0) ||
        !number(argv[5]) || !number(argv[7])) {
        fputs("Usage: bench_plain_fabric CLIENT_CPU SERVER_CPU put|get SIZE WINDOW WARM_UP COUNT\n",
              stderr);
        return EXIT_FAILURE;
    }
    int sockets[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "create a socket");
    pid_t server = fork();
    require(server >= 0, "start the server");
    bool is_client = server != 0;
    if (!is_client)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(sockets[!is_client]);
    pin(number(argv[is_client ? 1 : 2]));

    static end self;
    self = (end){.control = sockets[is_client],
                 .puts = strcmp(argv[3], "put") == 0,
                 .size = number(argv[4]),
                 .window = number(argv[5])};
    open_endpoint(&self);
    open_buffer(&self, is_client == self.puts);
    meet_peer(&self);
    if (!is_client) {
        serve(&self);
        verify(&self);
        return EXIT_SUCCESS;
    }

    size_t count = number(argv[7]);
    run(&self, number(argv[6]));
    double started = now();
    run(&self, count);
    double seconds = (now() - started) / (double)count;
    verify(&self);

    int status;
    close(self.control);
    require(waitpid(server, &status, 0) == server && status == 0, "end the server");
    printf("%.6g %s %u.%u\n", seconds, self.info->fabric_attr->prov_name, FI_MAJOR(fi_version()),
           FI_MINOR(fi_version()));
    return EXIT_SUCCESS;
}
