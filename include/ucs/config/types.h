/* Types that settings and parameters are made of. */
#ifndef FERRULE_UCS_CONFIG_TYPES_H
#define FERRULE_UCS_CONFIG_TYPES_H

#include <ucs/sys/compiler_def.h>

#include <sys/socket.h>

FERRULE_BEGIN_EXPORTS

/* The caller owns `addr`, which need only outlive the call that it is passed to. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

/* From the gravest to the most talkative. Choosing a level also shows those above it. */
typedef enum {
    UCS_LOG_LEVEL_FATAL,
    UCS_LOG_LEVEL_ERROR,
    UCS_LOG_LEVEL_WARN,
    UCS_LOG_LEVEL_DIAG,
    UCS_LOG_LEVEL_INFO,
    UCS_LOG_LEVEL_DEBUG,
    UCS_LOG_LEVEL_TRACE,
    UCS_LOG_LEVEL_TRACE_REQ,
    UCS_LOG_LEVEL_TRACE_DATA,
    UCS_LOG_LEVEL_TRACE_ASYNC,
    UCS_LOG_LEVEL_TRACE_FUNC,
    UCS_LOG_LEVEL_TRACE_POLL,
    UCS_LOG_LEVEL_LAST,
    UCS_LOG_LEVEL_PRINT
} ucs_log_level_t;

/* A program's own source of log lines: see <ucs/debug/log_def.h>. */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level;
    char name[16];
    const char *file_filter;
} ucs_log_component_config_t;

/* What ucp_config_print() writes. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG = UCS_BIT(0),         /* NAME=value lines */
    UCS_CONFIG_PRINT_HEADER = UCS_BIT(1),         /* the title */
    UCS_CONFIG_PRINT_DOC = UCS_BIT(2),            /* explanations, as comments */
    UCS_CONFIG_PRINT_HIDDEN = UCS_BIT(3),         /* settings that are usually left out */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = UCS_BIT(4) /* unchanged settings become comments */
} ucs_config_print_flags_t;

typedef enum ucs_ternary_auto_value {
    UCS_NO,
    UCS_YES,
    UCS_TRY,
    UCS_AUTO,
    UCS_TERNARY_LAST
} ucs_ternary_auto_value_t;

static inline int ucs_ternary_auto_value_is_yes_or_no(ucs_ternary_auto_value_t value)
{
    return value == UCS_NO || value == UCS_YES;
}

static inline int ucs_ternary_auto_value_is_yes_or_try(ucs_ternary_auto_value_t value)
{
    return value == UCS_TRY || value == UCS_YES;
}

typedef enum ucs_on_off_auto_value {
    UCS_CONFIG_OFF,
    UCS_CONFIG_ON,
    UCS_CONFIG_AUTO,
    UCS_CONFIG_ON_OFF_LAST
} ucs_on_off_auto_value_t;

/* Ferrule uses nothing below. It is here so that programs which mention it compile. */

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a member's name */
#define UCS_CONFIG_ARRAY_FIELD(type, member) \
    struct {                                 \
        type *member;                        \
        unsigned count;                      \
        unsigned truncated;                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define UCS_CONFIG_STRING_ARRAY_FIELD(member) UCS_CONFIG_ARRAY_FIELD(char *, member)

typedef UCS_CONFIG_STRING_ARRAY_FIELD(names) ucs_config_names_array_t;

typedef enum {
    UCS_CONFIG_ALLOW_LIST_ALLOW_ALL,
    UCS_CONFIG_ALLOW_LIST_ALLOW,
    UCS_CONFIG_ALLOW_LIST_NEGATE
} ucs_config_allow_list_mode_t;

typedef struct {
    ucs_config_names_array_t array;
    ucs_config_allow_list_mode_t mode;
} ucs_config_allow_list_t;

typedef enum {
    UCS_HANDLE_ERROR_BACKTRACE,
    UCS_HANDLE_ERROR_FREEZE,
    UCS_HANDLE_ERROR_DEBUG,
    UCS_HANDLE_ERROR_NONE,
    UCS_HANDLE_ERROR_LAST
} ucs_handle_error_t;

typedef enum {
    UCS_ASYNC_MODE_SIGNAL,
    UCS_ASYNC_MODE_THREAD,
    UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD,
    UCS_ASYNC_MODE_THREAD_MUTEX,
    UCS_ASYNC_MODE_POLL,
    UCS_ASYNC_MODE_LAST
} ucs_async_mode_t;

/* Indexed by mode. In libucs. */
extern const char *ucs_async_mode_names[];

FERRULE_END_EXPORTS

#endif
