/* Flips one bit in the fifth tagged message that a process sends: bit 0 of byte 70. */
#include <dlfcn.h>
#include <ucp/api/ucp.h>

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    static unsigned sent;
    if (++sent == 5 && count > 70)
        ((unsigned char *)buffer)[70] ^= 1;

    __typeof__(ucp_tag_send_nbx) *real = dlsym(RTLD_NEXT, "ucp_tag_send_nbx");
    return real(ep, buffer, count, tag, param);
}
