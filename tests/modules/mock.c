#include "mock.h"

#include "measure.h"
#include "mock_rdma.h"

#include <dlfcn.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_HELD = 256
};

mock_controls mock = {.mask = "efa;", .library_version = FI_VERSION(2, 3)};

static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops endpoint;
    struct fi_ops_msg messages;
    struct fi_ops_cq completions;
} real, front;

static void *libfabric(const char *name)
{
    void *function = dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    check(function);
    return function;
}

#define REAL(name) ((__typeof__(name) *)libfabric(#name))

/* Starting and listing */

uint32_t fi_version(void)
{
    return mock.mask ? mock.library_version : REAL(fi_version)();
}

int fi_getparams(struct fi_param **params, int *count)
{
    const char *kinds = getenv("FI_HMEM");
    mock.started_with_cuda = !kinds || strstr(kinds, "cuda");
    int error = REAL(fi_getparams)(params, count);
    if (!error) { /* an old libfabric lacks it */
        free((char *)(*params)->name);
        (*params)->name = strdup("FI_HMEM");
    }
    return error;
}

static bool is_named(const struct fi_info *info, const char *name)
{
    return name && strcmp(info->domain_attr->name, name) == 0;
}

static bool is_card(const struct fi_info *info)
{
    return strncmp(info->domain_attr->name, "card", strlen("card")) == 0 &&
           info->addr_format == FI_SOCKADDR_IN;
}

static struct fi_info *keep_cards(struct fi_info *list)
{
    struct fi_info *cards = NULL;
    for (const struct fi_info *each = list; each; each = each->next) {
        if (!is_card(each))
            continue;
        struct fi_info *copy = REAL(fi_dupinfo)(each), **place = &cards;
        while (*place && strcmp((*place)->domain_attr->name, each->domain_attr->name) <= 0)
            place = &(*place)->next;
        copy->next = *place;
        *place = copy;
    }
    if (cards)
        REAL(fi_freeinfo)(list);
    return cards ? cards : list;
}

static int close_nothing(struct fid *object)
{
    (void)object;
    return 0;
}

static void disguise(struct fi_info *info, uint64_t device_memory)
{
    static struct fi_ops common = {.size = sizeof common, .close = close_nothing};
    static struct fi_link_attr link = {.state = FI_LINK_DOWN};
    static struct fid_nic unplugged = {.fid.ops = &common, .link_attr = &link};
    char *name = info->fabric_attr->prov_name;
    check(asprintf(&info->fabric_attr->prov_name, "%s%s", mock.mask, name) > 0);
    free(name);
    info->caps |= device_memory;
    info->tx_attr->inject_size = MOCK_INJECT_SIZE;
    if (is_named(info, mock.down_card) && !info->nic)
        info->nic = &unplugged;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    if (flags || !mock.mask) /* with flags, one provider is asking about another */
        return REAL(fi_getinfo)(version, node, service, flags, hints, info);
    mock.asked_version = version;
    mock.asked_capabilities |= hints->caps;
    if (version > mock.library_version)
        return -FI_ENOSYS;
    if ((hints->caps & FI_HMEM) && !mock.has_device_memory)
        return -FI_ENODATA;
    uint32_t known = REAL(fi_version)();
    struct fi_info on_loopback = *hints;
    on_loopback.caps &= ~(FI_REMOTE_COMM | FI_HMEM);
    int error = REAL(fi_getinfo)(version < known ? version : known, node, service, flags,
                                 &on_loopback, info);
    if (error)
        return error;
    *info = keep_cards(*info);
    for (struct fi_info *each = *info; each; each = each->next)
        disguise(each, hints->caps & FI_HMEM);
    return 0;
}

/* Errors that belong to no operation */

static struct fid *bound_queue;

void mock_raise_error(void)
{
    if (!bound_queue)
        abort();
    mock.errors_queued++;
}

static ssize_t read_event_error(struct fid_eq *queue, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)queue, (void)flags;
    if (!mock.errors_queued)
        return -FI_EAGAIN;
    mock.errors_queued--;
    entry->err = FI_EHOSTUNREACH;
    return sizeof *entry;
}

static int open_event_queue(struct fid_fabric *fabric, struct fi_eq_attr *attr,
                            struct fid_eq **opened, void *context)
{
    (void)fabric, (void)attr, (void)context;
    static struct fi_ops common = {.close = close_nothing};
    static struct fi_ops_eq own = {.readerr = read_event_error};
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

/* Messages */

typedef struct {
    struct fid_ep *endpoint;
    const void *data;
    size_t length;
    void *descriptor;
    fi_addr_t peer;
    void *context;
} held_send;

static held_send held[MOST_HELD];

static ssize_t post_send(struct fid_ep *endpoint, const void *data, size_t length, void *descriptor,
                         fi_addr_t peer, void *context)
{
    mock_rdma.sends++;
    if (!mock.held_sends && seconds_now() >= mock.hold_sends_until)
        return real.messages.send(endpoint, data, length, descriptor, peer, context);
    check(mock.held_sends < MOST_HELD);
    held[mock.held_sends++] = (held_send){endpoint, data, length, descriptor, peer, context};
    return 0;
}

static void forget_oldest_send(void)
{
    memmove(held, held + 1, --mock.held_sends * sizeof *held);
}

static ssize_t read_completions(struct fid_cq *queue, void *buffer, size_t most)
{
    if ((mock.held_sends && mock.fail_held_sends) || mock_rdma_release(queue))
        return -FI_EAVAIL;
    while (mock.held_sends && seconds_now() >= mock.hold_sends_until &&
           real.messages.send(held->endpoint, held->data, held->length, held->descriptor,
                              held->peer, held->context) == 0)
        forget_oldest_send();

    ssize_t count = real.completions.read(queue, buffer, mock.receives_to_lose ? 1 : most);
    for (ssize_t i = 0; i < count; i++)
        mock_rdma.in_flight -= (((struct fi_cq_msg_entry *)buffer)[i].flags & FI_RMA) != 0;
    if (count <= 0 || !mock.receives_to_lose ||
        !(((struct fi_cq_msg_entry *)buffer)->flags & FI_RECV))
        return count;
    mock.receives_to_lose--;
    return -FI_EAGAIN;
}

static ssize_t read_failure(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t flags)
{
    if ((entry->op_context = mock_rdma_take_failure(queue))) {
        entry->err = FI_EIO;
        return 1;
    }
    if (!mock.held_sends || !mock.fail_held_sends)
        return real.completions.readerr(queue, entry, flags);
    entry->op_context = held->context;
    entry->err = FI_EHOSTUNREACH;
    forget_oldest_send();
    return 1;
}

/* Opening. Several threads may be using the tables, so each is filled in only once. */

typedef struct {
    struct fi_info info;
    struct fi_fabric_attr fabric;
} unmasked;

static struct fi_info *unmask(const struct fi_info *info, unmasked *copy)
{
    *copy = (unmasked){*info, *info->fabric_attr};
    copy->fabric.prov_name += strlen(mock.mask);
    copy->info.fabric_attr = &copy->fabric;
    copy->info.caps &= ~FI_HMEM;
    return &copy->info;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context)
{
    static unsigned opened;
    if (mock.most_endpoints && opened++ >= mock.most_endpoints)
        return -FI_EMFILE;
    mock.endpoint_capabilities = info->caps;
    int error = real.domain.endpoint(domain, unmask(info, &(unmasked){0}), endpoint, context);
    if (error)
        return error;
    if (!front.endpoint.bind) {
        front.endpoint = real.endpoint = *(*endpoint)->fid.ops;
        front.endpoint.bind = bind_to_endpoint;
        front.messages = real.messages = *(*endpoint)->msg;
        front.messages.send = post_send;
    }
    (*endpoint)->fid.ops = &front.endpoint;
    (*endpoint)->msg = &front.messages;
    mock_rdma_watch_endpoint(*endpoint, domain);
    return 0;
}

static int open_completion_queue(struct fid_domain *domain, struct fi_cq_attr *attr,
                                 struct fid_cq **queue, void *context)
{
    int error = real.domain.cq_open(domain, attr, queue, context);
    if (error)
        return error;
    if (!front.completions.read) {
        front.completions = real.completions = *(*queue)->ops;
        front.completions.read = read_completions;
        front.completions.readerr = read_failure;
    }
    (*queue)->ops = &front.completions;
    (*queue)->fid.context = domain; /* a card reports only its own failures */
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    if (is_named(info, mock.broken_card))
        return -FI_EACCES;
    int error = real.fabric.domain(fabric, unmask(info, &(unmasked){0}), domain, context);
    if (error)
        return error;
    if (!front.domain.endpoint) {
        front.domain = real.domain = *(*domain)->ops;
        front.domain.endpoint = open_endpoint;
        front.domain.cq_open = open_completion_queue;
    }
    (*domain)->ops = &front.domain;
    mock_rdma_watch_domain(*domain);
    return 0;
}

/* Only the outermost is replaced, since a layered provider opens another beneath it. */
int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    if (!mock.mask || strncmp(attr->prov_name, mock.mask, strlen(mock.mask)) != 0)
        return REAL(fi_fabric)(attr, fabric, context);
    struct fi_fabric_attr plain = *attr;
    plain.prov_name += strlen(mock.mask);
    int error = REAL(fi_fabric)(&plain, fabric, context);
    if (error)
        return error;
    if (!front.fabric.domain) {
        front.fabric = real.fabric = *(*fabric)->ops;
        front.fabric.domain = open_domain;
        front.fabric.eq_open = open_event_queue;
    }
    (*fabric)->ops = &front.fabric;
    return 0;
}
