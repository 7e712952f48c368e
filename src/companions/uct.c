/* UCT, the layer beneath UCP in UCX. Ferrule has none, and says so by listing no components. */
#include "companions/report.h"

FR_EXPORT ucs_status_t uct_query_components(void ***components, unsigned *count);
FR_EXPORT void uct_release_component_list(void **components);

/* Given an empty list Open MPI's btl/uct disables itself quietly; given an error it complains. */
ucs_status_t uct_query_components(void ***components, unsigned *count)
{
    static void *none[1];
    *components = none;
    *count = 0;
    return UCS_OK;
}

void uct_release_component_list(void **components)
{
    (void)components;
}

/* Open MPI binds these as it loads, but without a component it has no reason to call them. */
FR_REFUSE_STATUS(uct_component_query);
FR_REFUSE_VOID(uct_config_release);
FR_REFUSE_STATUS(uct_ep_connect_to_ep);
FR_REFUSE_STATUS(uct_ep_create);
FR_REFUSE_VOID(uct_ep_destroy);
FR_REFUSE_STATUS(uct_ep_get_address);
FR_REFUSE_VOID(uct_iface_close);
FR_REFUSE_STATUS(uct_iface_get_address);
FR_REFUSE_STATUS(uct_iface_get_device_address);
FR_REFUSE_STATUS(uct_iface_open);
FR_REFUSE_STATUS(uct_iface_query);
FR_REFUSE_STATUS(uct_iface_set_am_handler);
FR_REFUSE_VOID(uct_md_close);
FR_REFUSE_STATUS(uct_md_config_read);
FR_REFUSE_STATUS(uct_md_iface_config_read);
FR_REFUSE_STATUS(uct_md_mem_dereg);
FR_REFUSE_STATUS(uct_md_mem_reg);
FR_REFUSE_STATUS(uct_md_mkey_pack);
FR_REFUSE_STATUS(uct_md_open);
FR_REFUSE_STATUS(uct_md_query);
FR_REFUSE_STATUS(uct_md_query_tl_resources);
FR_REFUSE_VOID(uct_release_tl_resource_list);
FR_REFUSE_STATUS(uct_rkey_release);
FR_REFUSE_STATUS(uct_rkey_unpack);
FR_REFUSE_STATUS(uct_worker_create);
FR_REFUSE_VOID(uct_worker_destroy);
