#include "mock_rdma.h"

#include "harness.h"
#include "mock.h"

#include <pthread.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

enum {
    MOST_HELD = 1024,
    MOST_REGISTERED = 1024,
    EFA_EMULATED_READ = -(0xefa << 16) + 1,
    EFA_EMULATED_WRITE,
};

mock_rdma_controls mock_rdma;

static struct {
    struct fi_ops_mr memory;
    struct fi_ops registration;
    struct fi_ops_rma rma;
    struct fi_ops_ep options;
} real, front;

/* Registrations */

typedef struct {
    struct fid *handle; /* null if the entry is free */
    void *descriptor;
    uint64_t access;
} registered;

static registered registry[MOST_REGISTERED];
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;

static void replace_entry(const struct fid *handle, registered by)
{
    pthread_mutex_lock(&registry_lock);
    size_t i = 0;
    while (i < MOST_REGISTERED && registry[i].handle != handle)
        i++;
    check(i < MOST_REGISTERED);
    registry[i] = by;
    pthread_mutex_unlock(&registry_lock);
}

/* fi_mr(3): a buffer must be registered for each way in which it is used. */
static void check_access(const void *descriptor, uint64_t needed)
{
    pthread_mutex_lock(&registry_lock);
    for (size_t i = 0; descriptor && i < MOST_REGISTERED; i++)
        check(registry[i].descriptor != descriptor || (registry[i].access & needed));
    pthread_mutex_unlock(&registry_lock);
}

static int deregister(struct fid *registration)
{
    replace_entry(registration, (registered){0});
    mock_rdma.deregistrations++;
    return real.registration.close(registration);
}

static int register_memory(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                           struct fid_mr **made)
{
    if (mock_rdma.lockable && attr->mr_iov->iov_len > mock_rdma.lockable)
        return -FI_ENOMEM;
    int error = real.memory.regattr(domain, attr, flags, made);
    if (error)
        return error;
    mock_rdma.registrations++;
    replace_entry(NULL, (registered){&(*made)->fid, fi_mr_desc(*made), attr->access});
    if (!front.registration.close) {
        front.registration = real.registration = *(*made)->fid.ops;
        front.registration.close = deregister;
    }
    (*made)->fid.ops = &front.registration;
    return 0;
}

void mock_rdma_watch_domain(struct fid_domain *domain)
{
    if (!front.memory.regattr) {
        front.memory = real.memory = *domain->mr;
        front.memory.regattr = register_memory;
    }
    domain->mr = &front.memory;
}

/* Reads and writes */

typedef struct {
    struct fid_ep *endpoint;
    struct fi_msg_rma message;
    struct iovec here;
    struct fi_rma_iov there;
    void *descriptor;
    uint64_t flags;
    bool reads;
} held_access;

static held_access held[MOST_HELD];
static unsigned held_count;
static void *failed;
static const struct fid_domain *failed_card;
static const struct fid_domain *first_card;

static ssize_t pass_on(held_access *access)
{
    access->message.msg_iov = &access->here;
    access->message.rma_iov = &access->there;
    access->message.desc = &access->descriptor;
    return (access->reads ? real.rma.readmsg : real.rma.writemsg)(access->endpoint,
                                                                  &access->message, access->flags);
}

static ssize_t post(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags,
                    bool reads)
{
    held_access access = {endpoint, *message, *message->msg_iov, *message->rma_iov, *message->desc,
                          flags,    reads};
    check_access(access.descriptor, reads ? FI_READ : FI_WRITE);
    bool further = endpoint->fid.context != first_card;
    access.there.key ^= further && mock_rdma.further.spoils_next_key;
    if (mock_rdma.loses_next || (further && mock_rdma.further.loses_all)) {
        mock_rdma.loses_next = false;
    } else if (mock_rdma.reverses) {
        check(held_count < MOST_HELD);
        held[held_count++] = access;
    } else {
        ssize_t error = pass_on(&access);
        if (error)
            return error;
    }
    ++*(reads ? &mock_rdma.reads : &mock_rdma.writes);
    if (further) {
        ++*(reads ? &mock_rdma.further.reads : &mock_rdma.further.writes);
        mock_rdma.further.last_was_write = !reads;
        mock_rdma.further.spoils_next_key = false;
    }
    if (++mock_rdma.in_flight > mock_rdma.most_in_flight)
        mock_rdma.most_in_flight = mock_rdma.in_flight;
    return 0;
}

static ssize_t post_read(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
    return post(endpoint, message, flags, true);
}

static ssize_t post_write(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
    return post(endpoint, message, flags, false);
}

bool mock_rdma_release(const struct fid_cq *queue)
{
    static uint64_t random = 1;
    while (held_count && !failed) {
        held_access *latest = &held[held_count - 1];
        if (mock_rdma.fails_one_in && random_below(&random, mock_rdma.fails_one_in) == 0) {
            failed = latest->message.context;
            failed_card = latest->endpoint->fid.context;
        } else if (pass_on(latest) != 0) {
            break;
        }
        held_count--;
    }
    return failed && queue->fid.context == failed_card;
}

void *mock_rdma_take_failure(const struct fid_cq *queue)
{
    void *context = failed;
    if (!context || queue->fid.context != failed_card)
        return NULL;
    failed = NULL;
    mock_rdma.in_flight--;
    return context;
}

static int get_option(struct fid *endpoint, int level, int option, void *value, size_t *length)
{
    if (option != EFA_EMULATED_READ && option != EFA_EMULATED_WRITE)
        return real.options.getopt(endpoint, level, option, value, length);
    check_equal(*length, sizeof(bool));
    *(bool *)value = mock.asked_version < FI_VERSION(1, 18) ||
                     (option == EFA_EMULATED_WRITE && mock_rdma.emulates_writes);
    return 0;
}

void mock_rdma_watch_endpoint(struct fid_ep *endpoint, struct fid_domain *domain)
{
    endpoint->fid.context = domain;
    if (!front.rma.readmsg) {
        first_card = domain;
        front.rma = real.rma = *endpoint->rma;
        front.rma.readmsg = post_read;
        front.rma.writemsg = post_write;
        front.options = real.options = *endpoint->ops;
        front.options.getopt = get_option;
    }
    endpoint->rma = &front.rma;
    endpoint->ops = &front.options;
}
