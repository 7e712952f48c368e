/* The ofi module: transport/ofi/fabric.h, on libfabric. */
#ifndef OFI_H
#define OFI_H

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include "base/list.h"
#include "start.h"
#include "transport/ofi/fabric.h"

struct fr_fabric_provider {
    struct fi_info *info;
    int mr_mode;
};

/* An endpoint, with its addresses and its completions. It is all zeros while it is closed. */
typedef struct {
    struct fid_ep *ep;
    struct fid_av *av;
    struct fid_cq *cq;
    bool wakes; /* the queue has a descriptor, which is in the sleeper's set */
    int fd;
} ofi_endpoint;

/* Each worker has a domain of its own, so that no worker's progress or lock involves another. */
struct fr_fabric {
    pthread_mutex_t lock; /* over the whole domain, since any thread may map and unmap memory */
    ofi_endpoint main, inlet, outlet; /* see access.c for the last two */
    struct fid_eq *eq;                /* null unless the provider needs one */
    struct fid_domain *domain;
    struct fid_fabric *fabric;
    struct fi_info *info;
    uint64_t write_flags;
    int mr_mode;
    int sleeper;
    int stray_error; /* taken from the event queue, and not yet reported */
    unsigned polls;
    bool receives;        /* messages, which the fabric of a further rail never does */
    bool shares_receives; /* because this module asked for that */
    fr_list registrations;
};

static inline void ofi_lock(fr_fabric *fabric)
{
    pthread_mutex_lock(&fabric->lock);
}

/* Gives back `result`, so that it can wrap the one call that needed the lock. */
static inline int ofi_unlock(fr_fabric *fabric, ssize_t result)
{
    pthread_mutex_unlock(&fabric->lock);
    return (int)result;
}

/* provider.c */
bool ofi_is_built_on(const struct fi_info *info, const char *core);
fr_fabric_provider *ofi_choose(const fr_fabric_criteria *criteria, fr_fabric_traits *traits,
                               char *reason, size_t reason_size);
void ofi_release(fr_fabric_provider *provider);

/* endpoint.c. The first four are called with the lock. */
int ofi_open_endpoint(fr_fabric *fabric, ofi_endpoint *endpoint);
void ofi_close_endpoint(fr_fabric *fabric, ofi_endpoint *endpoint);
int ofi_name_endpoint(const ofi_endpoint *endpoint, char name[FR_FABRIC_NAME_SIZE]);
int ofi_enter_name(const ofi_endpoint *endpoint, const char name[FR_FABRIC_NAME_SIZE],
                   uint64_t *peer);

int ofi_open(const fr_fabric_provider *provider, int sleeper, fr_fabric **fabric_p);
int ofi_open_outlet(fr_fabric *fabric);
void ofi_close_outlet(fr_fabric *fabric);
void ofi_stop(fr_fabric *fabric);
void ofi_close(fr_fabric *fabric);
int ofi_name(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE]);
int ofi_enter_peer(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer);
void ofi_remove_peer(fr_fabric *fabric, uint64_t peer);
int ofi_send(fr_fabric *fabric, const fr_fabric_operation *operation);
int ofi_receive(fr_fabric *fabric, const fr_fabric_operation *operation);

/* queues.c. The first two are called with the lock. */
int ofi_open_queue(fr_fabric *fabric, ofi_endpoint *endpoint);
void ofi_close_queue(fr_fabric *fabric, ofi_endpoint *endpoint);
unsigned ofi_poll(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most);
bool ofi_wakes(fr_fabric *fabric);
bool ofi_may_sleep(fr_fabric *fabric);

/* memory.c */
int ofi_register_mr(fr_fabric *fabric, void *data, size_t length, int device, unsigned purposes,
                    fr_fabric_mr *mr);
void ofi_deregister_mr(fr_fabric *fabric, fr_fabric_mr *mr);
void ofi_close_registrations(fr_fabric *fabric);
/* With the lock. */
int ofi_post_rma(struct fid_ep *ep, const fr_fabric_operation *operation, fr_fabric_place there,
                 bool reads, uint64_t flags);
int ofi_write(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place to);

/* access.c */
void ofi_describe_accesses(fr_fabric *fabric, fr_access_traits *traits);
int ofi_open_inlet(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE]);
void ofi_close_inlet(fr_fabric *fabric);
int ofi_enter_inlet(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer);
void ofi_remove_inlet(fr_fabric *fabric, uint64_t peer);
int ofi_access(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place there,
               bool is_get);

#endif
