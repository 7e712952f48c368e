#include <dlfcn.h>
#include <ferrule/ferrule.h>

#define TEXT(value) #value
#define LEVEL(major, minor) TEXT(major) "." TEXT(minor) ".0"

void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    *major_version = UCP_API_MAJOR;
    *minor_version = UCP_API_MINOR;
    *release_number = 0;
}

const char *ucp_get_version_string(void)
{
    return LEVEL(UCP_API_MAJOR, UCP_API_MINOR);
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr)
{
    if (attr->field_mask & UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL)
        attr->max_thread_level = UCS_THREAD_MODE_MULTI;
    return UCS_OK;
}

const char *ferrule_version(void)
{
    return FERRULE_VERSION;
}

const char *ferrule_library_path(void)
{
    static const char landmark;
    Dl_info info;
    return dladdr(&landmark, &info) && info.dli_fname ? info.dli_fname : "an unknown file";
}
