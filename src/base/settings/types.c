#include "base/settings/types.h"

#include "base/settings/names.h"
#include "base/settings/settings.h"
#include "base/settings/text.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    const char *word;
    int64_t value;
} meaning;

static bool look_up(fr_text text, const meaning *meanings, size_t count, int64_t *value)
{
    for (size_t i = 0; i < count; i++) {
        if (fr_text_is(text, meanings[i].word)) {
            *value = meanings[i].value;
            return true;
        }
    }
    return false;
}

static bool parse_string(const char *text, void *field)
{
    *(const char **)field = text;
    return true;
}

static bool parse_method(const char *text, void *field)
{
    return (strchr(text, '/') ||
            fr_text_matches_any("auto single tcp pmix mpi", fr_text_of(text))) &&
           parse_string(text, field);
}

static bool parse_count(const char *text, void *field)
{
    fr_text rest = fr_text_of(text);
    double number;
    if (fr_text_is(rest, "auto"))
        *(uint64_t *)field = FR_AUTO;
    else if (fr_text_take_digits(&rest, &number) && rest.length == 0 && number <= INT_MAX)
        *(uint64_t *)field = (uint64_t)number;
    else
        return false;
    return true;
}

static bool parse_bool(const char *text, void *field)
{
    static const meaning words[] = {{"y", 1}, {"yes", 1}, {"on", 1},  {"true", 1},  {"1", 1},
                                    {"n", 0}, {"no", 0},  {"off", 0}, {"false", 0}, {"0", 0}};
    int64_t value;
    if (!look_up(fr_text_of(text), words, COUNT(words), &value))
        return false;
    *(bool *)field = value;
    return true;
}

static bool parse_switch(const char *text, void *field)
{
    bool on, is_auto = fr_text_is(fr_text_of(text), "auto");
    if (!is_auto && !parse_bool(text, &on))
        return false;
    *(uint64_t *)field = is_auto ? FR_AUTO : on;
    return true;
}

static bool parse_log_level(const char *text, void *field)
{
    static const meaning levels[] = {
        {"fatal", UCS_LOG_LEVEL_FATAL},       {"error", UCS_LOG_LEVEL_ERROR},
        {"warn", UCS_LOG_LEVEL_WARN},         {"warning", UCS_LOG_LEVEL_WARN},
        {"diag", UCS_LOG_LEVEL_DIAG},         {"info", UCS_LOG_LEVEL_INFO},
        {"debug", UCS_LOG_LEVEL_DEBUG},       {"trace", UCS_LOG_LEVEL_TRACE},
        {"req", UCS_LOG_LEVEL_TRACE_REQ},     {"data", UCS_LOG_LEVEL_TRACE_DATA},
        {"async", UCS_LOG_LEVEL_TRACE_ASYNC}, {"func", UCS_LOG_LEVEL_TRACE_FUNC},
        {"poll", UCS_LOG_LEVEL_TRACE_POLL}};
    int64_t level;
    if (!look_up(fr_text_of(text), levels, COUNT(levels), &level))
        return false;
    *(ucs_log_level_t *)field = (ucs_log_level_t)level;
    return true;
}

static bool take_port(fr_text *text, double *port)
{
    fr_text_skip(text, "+");
    return fr_text_take_digits(text, port);
}

/* UCX takes any text with a number at its start, and another after its first dash, if it has one.
 */
static bool parse_ports(const char *text, void *field)
{
    fr_text first, last;
    if (!fr_text_split(fr_text_of(text), '-', &first, &last))
        last = first;
    double one, other;
    if (!take_port(&first, &one) || !take_port(&last, &other))
        return false;

    double low = one < other ? one : other, high = one < other ? other : one;
    fr_port_range *range = field;
    if (other == 0 || low > UINT16_MAX)
        *range = (fr_port_range){0, 0};
    else
        *range = (fr_port_range){(uint16_t)low, high < UINT16_MAX ? (uint16_t)high : UINT16_MAX};
    if (first.length > 0 || last.length > 0 || one != range->first || other != range->last)
        fr_warn_once("taking UCX_TCP_PORT_RANGE=%s for %u-%u%s", text, range->first, range->last,
                     range->last ? "" : ", which means any port");
    return true;
}

static bool parse_families(const char *text, void *field)
{
    static const meaning names[] = {
        {"inet", AF_INET}, {"ipv4", AF_INET}, {"inet6", AF_INET6}, {"ipv6", AF_INET6}};
    int *families = field;
    families[0] = families[1] = AF_UNSPEC;
    for (fr_text list = fr_text_of(text), item; fr_text_next_item(&list, &item);) {
        int64_t family;
        if (!look_up(item, names, COUNT(names), &family))
            fr_warn_once("UCX_TCP_AF_PRIO names the unknown family '%.*s'; expected inet or inet6",
                         FR_TEXT_ARGS(item));
        else if (family != families[0])
            families[families[0] != AF_UNSPEC] = (int)family;
    }
    return true;
}

const fr_setting_type fr_type_string = {parse_string, "a path"};
const fr_setting_type fr_type_name = {parse_string, "any text"};
const fr_setting_type fr_type_host_port = {parse_string, "HOST:PORT or [IPV6]:PORT"};
const fr_setting_type fr_type_method = {
    parse_method, "auto, single, tcp, pmix or mpi; the path of a plug-in, with a slash in it"};
const fr_setting_type fr_type_count = {parse_count, "a whole number; auto"};
const fr_setting_type fr_type_bool = {parse_bool, "y, yes, on, true or 1; n, no, off, false or 0"};
const fr_setting_type fr_type_switch = {parse_switch,
                                        "y, yes, on, true or 1; n, no, off, false or 0; auto"};
const fr_setting_type fr_type_log_level = {
    parse_log_level,
    "fatal, error, warn, diag, info, debug, trace, req, data, async, func or poll"};
const fr_setting_type fr_type_ports = {parse_ports,
                                       "a port or LOW-HIGH, up to 65535; 0 for any port"};
const fr_setting_type fr_type_families = {parse_families, "a list of inet and inet6"};
