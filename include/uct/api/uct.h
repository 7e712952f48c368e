/*
 * The part of UCT with which MPICH lists devices. Ferrule has no UCT, so the list of components is
 * empty, and the calls that need a component are refused. ferrule_list_devices() has the devices.
 */
#ifndef FERRULE_UCT_UCT_H
#define FERRULE_UCT_UCT_H

#include <stdint.h>
#include <ucs/type/status.h>
#include <uct/api/version.h>

FERRULE_BEGIN_EXPORTS

#define UCT_COMPONENT_NAME_MAX 16
#define UCT_MD_NAME_MAX 16
#define UCT_TL_NAME_MAX 10
#define UCT_DEVICE_NAME_MAX 32

/* In UCX a component has memory domains ("md"), and each of those has transports ("tl"). */
typedef struct uct_component *uct_component_h;
typedef struct uct_md *uct_md_h;
typedef struct uct_md_config uct_md_config_t;

typedef struct uct_md_resource_desc {
    char md_name[UCT_MD_NAME_MAX];
} uct_md_resource_desc_t;

enum uct_component_attr_field {
    UCT_COMPONENT_ATTR_FIELD_NAME = UCS_BIT(0),
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = UCS_BIT(1),
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES = UCS_BIT(2),
    UCT_COMPONENT_ATTR_FIELD_FLAGS = UCS_BIT(3)
};

typedef struct uct_component_attr {
    uint64_t field_mask;
    char name[UCT_COMPONENT_NAME_MAX];
    unsigned md_resource_count;
    uct_md_resource_desc_t *md_resources;
    uint64_t flags;
} uct_component_attr_t;

typedef enum {
    UCT_DEVICE_TYPE_NET,
    UCT_DEVICE_TYPE_SHM,
    UCT_DEVICE_TYPE_ACC,
    UCT_DEVICE_TYPE_SELF,
    UCT_DEVICE_TYPE_LAST
} uct_device_type_t;

typedef uint8_t ucs_sys_device_t;

typedef struct uct_tl_resource_desc {
    char tl_name[UCT_TL_NAME_MAX];
    char dev_name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t dev_type;
    ucs_sys_device_t sys_device;
} uct_tl_resource_desc_t;

/* Succeeds, with a count of zero. */
ucs_status_t uct_query_components(uct_component_h **components, unsigned *count);
void uct_release_component_list(uct_component_h *components);

/* Each of these logs an error, and returns UCS_ERR_UNSUPPORTED if it returns anything. */
ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr);
ucs_status_t uct_md_config_read(uct_component_h component, const char *prefix, const char *file,
                                uct_md_config_t **config);
void uct_config_release(void *config);
ucs_status_t uct_md_open(uct_component_h component, const char *name, const uct_md_config_t *config,
                         uct_md_h *md);
void uct_md_close(uct_md_h md);
ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources,
                                       unsigned *count);
void uct_release_tl_resource_list(uct_tl_resource_desc_t *resources);

FERRULE_END_EXPORTS

#endif
