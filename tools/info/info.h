/* The reports of `ferrule info`. Each prints to standard output; the library logs any failure. */
#ifndef FERRULE_TOOLS_INFO_H
#define FERRULE_TOOLS_INFO_H

#include <ferrule/ferrule.h>
#include <stdbool.h>

/* Weak, so that the command still starts when another libucp is preloaded for `ferrule perf`. */
#pragma weak ferrule_version
#pragma weak ferrule_library_path
#pragma weak ferrule_list_devices
#pragma weak ferrule_try_modules

/* Calls `visit` with the path of each loaded library that bears one of UCX's names. */
typedef void (*file_visitor)(const char *path, void *arg);
void info_list_loaded_files(file_visitor visit, void *arg);

typedef struct {
    const char *libdir;
    const char *ucx_prefix; /* for --with-ucx */
} info_folders;

ucs_status_t info_print_summary(const ucp_config_t *config, const info_folders *folders);
ucs_status_t info_print_modules(const ucp_config_t *config);
ucs_status_t info_print_json(const ucp_config_t *config, const info_folders *folders);

/* In the shapes that scripts expect of ucx_info. A null `transport` or `filter` admits all. */
void info_print_version(void);
ucs_status_t info_print_devices(const ucp_config_t *config, const char *transport);
ucs_status_t info_print_settings(const ucp_config_t *config, ucs_config_print_flags_t flags,
                                 const char *filter);

/* The UCP objects that are to be made and to describe themselves. */
typedef struct {
    bool context, worker, endpoint;
    const char *memory; /* the size of an allocation, or null */
    uint64_t features;
    bool peer_errors;
} info_objects;

/* Applies one letter of ucx_info's -u. False if the letter is unknown. */
bool info_add_feature(info_objects *wanted, char letter);
ucs_status_t info_print_objects(const ucp_config_t *config, const info_objects *wanted);

#endif
