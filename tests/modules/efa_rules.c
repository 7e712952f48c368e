/*
 * A provider with EFA's rules: it has no RDMA below version 1.18 of the interface, and aborts on an
 * error that belongs to no operation unless the endpoint has an event queue.
 *
 * It is the tcp provider, with these functions and the tables that they return in front of it.
 */
#include "measure.h"
#include "messages.h"
#include "surroundings.h"

#include <dlfcn.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ON_MOCK BY_HAND, .settings = {"UCX_TLS=ofi", "UCX_LOG_LEVEL=diag"}

static uint32_t library_version = FI_VERSION(2, 3), asked_version;
static uint64_t asked_capabilities;
static struct fid *bound_queue;
static unsigned errors_queued;

static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops endpoint;
} real, mock;

/* The provider's name has this in front, except while the real one is looking. */
#define MASK "efa;"
#define UNMASKED(attr, result, call)          \
    do {                                      \
        (attr)->prov_name += sizeof MASK - 1; \
        (result) = (call);                    \
        (attr)->prov_name -= sizeof MASK - 1; \
    } while (0)

static void *libfabric(const char *name)
{
    void *function = dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    check(function);
    return function;
}

#define REAL(name) ((__typeof__(name) *)libfabric(#name))

uint32_t fi_version(void)
{
    return library_version;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    if (flags) /* one provider is asking about another */
        return REAL(fi_getinfo)(version, node, service, flags, hints, info);
    asked_version = version;
    asked_capabilities = hints->caps;
    if (version > library_version)
        return -FI_ENOSYS;
    uint32_t known = REAL(fi_version)();
    struct fi_info on_loopback = *hints;
    on_loopback.caps &= ~FI_REMOTE_COMM;
    int error = REAL(fi_getinfo)(version < known ? version : known, node, service, flags,
                                 &on_loopback, info);
    for (struct fi_info *each = error ? NULL : *info; each; each = each->next) {
        char *name = each->fabric_attr->prov_name;
        check(asprintf(&each->fabric_attr->prov_name, MASK "%s", name) > 0);
        free(name);
    }
    return error;
}

static ssize_t read_error(struct fid_eq *queue, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)queue, (void)flags;
    if (!errors_queued)
        return -FI_EAGAIN;
    errors_queued--;
    entry->err = FI_EHOSTUNREACH;
    return sizeof *entry;
}

static int close_queue(struct fid *queue)
{
    (void)queue;
    return 0;
}

static int open_queue(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
                      void *context)
{
    (void)fabric, (void)attr, (void)context;
    static struct fi_ops common = {.close = close_queue};
    static struct fi_ops_eq own = {.readerr = read_error};
    static struct fid_eq queue = {.fid = {.fclass = FI_CLASS_EQ, .ops = &common}, .ops = &own};
    *opened = &queue;
    return 0;
}

static int bind_to_endpoint(struct fid *endpoint, struct fid *other, uint64_t flags)
{
    if (other->fclass != FI_CLASS_EQ)
        return real.endpoint.bind(endpoint, other, flags);
    bound_queue = other;
    return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context)
{
    int error;
    UNMASKED(info->fabric_attr, error, real.domain.endpoint(domain, info, endpoint, context));
    if (error)
        return error;
    mock.endpoint = real.endpoint = *(*endpoint)->fid.ops;
    mock.endpoint.bind = bind_to_endpoint;
    (*endpoint)->fid.ops = &mock.endpoint;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    int error;
    UNMASKED(info->fabric_attr, error, real.fabric.domain(fabric, info, domain, context));
    if (error)
        return error;
    mock.domain = real.domain = *(*domain)->ops;
    mock.domain.endpoint = open_endpoint;
    (*domain)->ops = &mock.domain;
    return 0;
}

/* Only the outermost is replaced, since a layered provider opens another beneath it. */
int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    if (strncmp(attr->prov_name, MASK, sizeof MASK - 1) != 0)
        return REAL(fi_fabric)(attr, fabric, context);
    int error;
    UNMASKED(attr, error, REAL(fi_fabric)(attr, fabric, context));
    if (error)
        return error;
    mock.fabric = real.fabric = *(*fabric)->ops;
    mock.fabric.domain = open_domain;
    mock.fabric.eq_open = open_queue;
    (*fabric)->ops = &mock.fabric;
    return 0;
}

static void raise_error(void)
{
    if (!bound_queue)
        abort();
    errors_queued++;
}

TEST(a_new_library_is_asked_for_an_interface_with_rdma, ON_MOCK)
{
    connect_and_exchange(me, "ofi");
    check_equal(asked_version, FI_VERSION(1, 18));
    check(asked_capabilities & FI_REMOTE_COMM);
}

TEST(an_old_library_is_asked_for_no_more_than_it_has, ON_MOCK)
{
    library_version = FI_VERSION(1, 12);
    connect_and_exchange(me, "ofi");
    check_equal(asked_version, library_version);
}

TEST(an_error_of_no_operation_harms_no_healthy_link, ON_MOCK)
{
    connect_and_exchange(me, "ofi");
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    raise_error();
    raise_error();
    progress_until(me, !errors_queued);
    take_line("the fabric has reported an error: No route to host");
    exchange_typical_messages(me);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}
