/* Preloaded into `ferrule perf`, this makes the library misbehave. */
#include <dlfcn.h>
#include <ucp/api/ucp.h>

/* Like a libucp that predates the fields asked for. */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    (void)ep;
    (void)attr;
    return UCS_OK;
}

/* Flips one bit in the fifth tagged message that a process sends: bit 0 of byte 70. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    static unsigned sent;
    if (++sent == 5 && count > 70)
        ((unsigned char *)buffer)[70] ^= 1;

    __typeof__(ucp_tag_send_nbx) *real = dlsym(RTLD_NEXT, "ucp_tag_send_nbx");
    return real(ep, buffer, count, tag, param);
}
