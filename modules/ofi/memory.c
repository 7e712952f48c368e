/* Registering memory as the provider's modes demand, and copying to and from a peer's. */
#include <errno.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/compiler.h"
#include "ofi.h"

typedef struct {
    struct fid_mr *mr; /* null once the endpoint has stopped */
    bool is_region;
    fr_list node;
} registration;

enum {
    KEY_ATTEMPTS = 16
};

/*
 * The verbs provider keeps a closed registration in its cache, where its key goes on working. This
 * flag prevents that. It is libfabric's OFI_MR_NOCACHE, which is not public; so access.c tries it.
 */
#define UNCACHED (UINT64_C(1) << 60)

static uint64_t access_for(unsigned purposes)
{
    return (purposes & FR_MR_MESSAGES ? FI_SEND | FI_RECV : 0) |
           (purposes & FR_MR_COPY_SOURCE ? FI_WRITE : 0) |
           (purposes & FR_MR_COPY_TARGET ? FI_READ : 0) |
           (purposes & FR_MR_PEER_READS ? FI_REMOTE_READ : 0) |
           (purposes & FR_MR_PEER_WRITES ? FI_REMOTE_WRITE : 0);
}

/* Where the key is ours to choose, it is all that keeps a stranger out, so it is random. */
static int register_memory(fr_fabric *fabric, struct fi_mr_attr *attr, uint64_t flags,
                           struct fid_mr **mr_p)
{
    size_t size =
        fabric->mr_mode & FI_MR_PROV_KEY ? 0 : fr_min(fabric->info->domain_attr->mr_key_size, 8);
    int error = -FI_ENOKEY;
    for (int attempt = 0; attempt < KEY_ATTEMPTS && error == -FI_ENOKEY; attempt++) {
        if (size && getrandom(&attr->requested_key, size, GRND_NONBLOCK) < 0)
            return -errno;
        error = fi_mr_regattr(fabric->domain, attr, flags, mr_p);
    }
    if (error || !(fabric->mr_mode & FI_MR_ENDPOINT))
        return error;
    error = fi_mr_bind(*mr_p, &fabric->main.ep->fid, 0);
    if (!error)
        error = fi_mr_enable(*mr_p);
    if (error)
        fi_close(&(*mr_p)->fid);
    return error;
}

int ofi_register_mr(fr_fabric *fabric, void *data, size_t length, int device, unsigned purposes,
                    fr_fabric_mr *mr)
{
    int mode = fabric->mr_mode;
    bool for_peer = purposes & (FR_MR_PEER_READS | FR_MR_PEER_WRITES);
    *mr = (fr_fabric_mr){0};
    if (!for_peer && !(mode & FI_MR_LOCAL) && device == FR_HOST_MEMORY)
        return 0;

    struct iovec span = {data, length};
    struct fi_mr_attr attr = {.mr_iov = &span, .iov_count = 1, .access = access_for(purposes)};
    if (device != FR_HOST_MEMORY) {
        attr.iface = FI_HMEM_CUDA;
        attr.device.cuda = device;
    }
    registration *made = malloc(sizeof *made);
    if (!made)
        return -FI_ENOMEM;
    made->is_region = purposes & FR_MR_REGION;
    uint64_t flags = made->is_region && ofi_is_built_on(fabric->info, "verbs") ? UNCACHED : 0;
    ofi_lock(fabric);
    int error = register_memory(fabric, &attr, flags, &made->mr);
    if (error) {
        free(made);
        return ofi_unlock(fabric, error);
    }
    fr_list_append(&fabric->registrations, &made->node);
    *mr = (fr_fabric_mr){made,
                         fi_mr_desc(made->mr),
                         {mode & FI_MR_VIRT_ADDR ? (uintptr_t)data : 0, fi_mr_key(made->mr)}};
    return ofi_unlock(fabric, 0);
}

static void close_registration(registration *made)
{
    if (made->mr)
        fi_close(&made->mr->fid);
    made->mr = NULL;
    fr_list_detach(&made->node);
}

/* A provider on sockets checks a key only as an access begins. Hanging up stops the rest of it. */
void ofi_deregister_mr(fr_fabric *fabric, fr_fabric_mr *mr)
{
    registration *made = mr->handle;
    if (!made)
        return;
    ofi_lock(fabric);
    if (made->is_region)
        ofi_close_endpoint(fabric, &fabric->inlet);
    close_registration(made);
    ofi_unlock(fabric, 0);
    free(made);
    mr->handle = NULL;
}

void ofi_close_registrations(fr_fabric *fabric)
{
    while (!fr_list_empty(&fabric->registrations))
        close_registration(fr_list_first(&fabric->registrations, registration, node));
}

int ofi_post_rma(struct fid_ep *ep, const fr_fabric_operation *operation, fr_fabric_place there,
                 bool reads, uint64_t flags)
{
    struct iovec here = {operation->data, operation->length};
    struct fi_rma_iov remote = {there.address, operation->length, there.key};
    void *descriptor = operation->mr->descriptor;
    struct fi_msg_rma message = {.msg_iov = &here,
                                 .desc = &descriptor,
                                 .iov_count = 1,
                                 .addr = operation->peer,
                                 .rma_iov = &remote,
                                 .rma_iov_count = 1,
                                 .context = operation->context};
    return (int)(reads ? fi_readmsg(ep, &message, flags) : fi_writemsg(ep, &message, flags));
}

int ofi_write(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place to)
{
    ofi_lock(fabric);
    return ofi_unlock(fabric,
                      ofi_post_rma(fabric->main.ep, operation, to, false, fabric->write_flags));
}
