/* The kinds of value that a setting can have, each with its grammar. */
#ifndef FR_BASE_SETTINGS_TYPES_H
#define FR_BASE_SETTINGS_TYPES_H

#include <stdbool.h>

#define FR_DEFAULT_KEEPALIVE "20s"

typedef struct {
    /* Stores the meaning of `text` in `field`, which may go on pointing into `text`. */
    bool (*parse)(const char *text, void *field);
    const char *allowed; /* completes "expected ..." */
} fr_setting_type;

extern const fr_setting_type fr_type_string;     /* const char * */
extern const fr_setting_type fr_type_name;       /* const char * */
extern const fr_setting_type fr_type_host_port;  /* const char *, checked where it is used */
extern const fr_setting_type fr_type_method;     /* const char * */
extern const fr_setting_type fr_type_count;      /* uint64_t that fits an int, or FR_AUTO */
extern const fr_setting_type fr_type_rails;      /* unsigned, from 1 to FR_MAX_RAILS */
extern const fr_setting_type fr_type_bool;       /* bool */
extern const fr_setting_type fr_type_switch;     /* uint64_t: 0, 1 or FR_AUTO */
extern const fr_setting_type fr_type_log_level;  /* ucs_log_level_t */
extern const fr_setting_type fr_type_size;       /* uint64_t, FR_INF or FR_AUTO */
extern const fr_setting_type fr_type_size_limit; /* uint64_t or FR_INF */
extern const fr_setting_type fr_type_threshold;  /* fr_by_distance of fr_type_size */
extern const fr_setting_type fr_type_time;       /* uint64_t or FR_INF */
extern const fr_setting_type fr_type_period;     /* the same, with zero stored as FR_INF */
extern const fr_setting_type fr_type_keepalive;  /* the same, with the default for "auto" */
extern const fr_setting_type fr_type_ports;      /* fr_port_range */
extern const fr_setting_type fr_type_families;   /* int[2] */
extern const fr_setting_type fr_type_transports; /* unsigned, of FR_TLS_ bits */
extern const fr_setting_type fr_type_devices;    /* const char * */

#endif
