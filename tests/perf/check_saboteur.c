/* Preloaded into `ferrule perf --check`, this gives the library the faults listed in $SABOTAGE. */
#include <dlfcn.h>
#include <ferrule/ferrule.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum {
    LONG = 1024,
    LATE_SECONDS = 10, /* the target notices long before, which ends this process too */
};

static bool wanted(const char *fault)
{
    const char *list = getenv("SABOTAGE");
    return list && strstr(list, fault);
}

/* The very last bit, which a careless comparison would miss. */
static void damage(const void *buffer, size_t count)
{
    if (count > 0 && wanted("corrupt"))
        ((unsigned char *)buffer)[count - 1] ^= 0x80;
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    damage(buffer, count);
    return REAL(ucp_tag_send_nbx)(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    if (wanted("crash") && count > LONG)
        abort();
    damage(buffer, count);
    return REAL(ucp_am_send_nbx)(ep, id, header, header_length, buffer, count, param);
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    while (wanted("hang"))
        pause();
    damage(buffer, count);
    return REAL(ucp_stream_send_nbx)(ep, buffer, count, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return REAL(ucp_get_nbx)(ep, buffer, count - wanted("truncate"), remote_addr, rkey, param);
}

/* "overtake" holds back a long put that follows a short one, until late in the next flush. */
static bool after_short_put;
static struct {
    const void *buffer;
    size_t count;
    uint64_t address;
    ucp_rkey_h key;
} held;

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (wanted("overtake") && after_short_put && count > LONG && !held.buffer) {
        held = (__typeof__(held)){buffer, count, remote_addr, rkey};
        return NULL;
    }
    after_short_put = count <= LONG;
    if (count > 1) /* a lost marker would only show as a hang */
        damage(buffer, count);
    return REAL(ucp_put_nbx)(ep, buffer, count, remote_addr, rkey, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (held.buffer)
        sleep(LATE_SECONDS);
    ucs_status_ptr_t late =
        held.buffer ? REAL(ucp_put_nbx)(ep, held.buffer, held.count, held.address, held.key, param)
                    : NULL;
    if (UCS_PTR_IS_PTR(late))
        ucp_request_free(late);
    held.buffer = NULL;
    after_short_put = false;
    return REAL(ucp_ep_flush_nbx)(ep, param);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    damage(buffer, count);
    return REAL(ucp_atomic_op_nbx)(ep, opcode, buffer, count, remote_addr, rkey, param);
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    return wanted("keep-keys") ? UCS_OK : REAL(ucp_mem_unmap)(context, memh);
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p)
{
    if (wanted("fall-back"))
        setenv("UCX_TLS", "tcp", 1);
    return REAL(ucp_init_version)(api_major_version, api_minor_version, params, config, context_p);
}

ucs_status_t ferrule_list_devices(const ucp_config_t *config, ferrule_device_visitor_t visit,
                                  void *arg)
{
    if (wanted("no-survey"))
        abort();
    return REAL(ferrule_list_devices)(config, visit, arg);
}
