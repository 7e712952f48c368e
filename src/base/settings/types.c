#include "base/settings/types.h"

#include "base/compiler.h"
#include "base/settings/names.h"
#include "base/settings/settings.h"
#include "base/settings/text.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>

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

/* UCX takes zero to mean that no device makes such transfers by itself, and still sends the data.
 */
static bool parse_rails(const char *text, void *field)
{
    uint64_t count = FR_INF;
    if (!fr_text_is(fr_text_of(text), "inf") && !parse_count(text, &count))
        return false;
    *(unsigned *)field = (unsigned)fr_min(fr_max(count, 1), FR_MAX_RAILS);
    return true;
}

static bool parse_bool(const char *text, void *field)
{
    bool yes = fr_text_matches_any("y yes on true 1", fr_text_of(text));
    *(bool *)field = yes;
    return yes || fr_text_matches_any("n no off false 0", fr_text_of(text));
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
    /* In the order of ucs_log_level_t. */
    static const char *const levels[UCS_LOG_LEVEL_LAST] = {
        "fatal", "error", "warn warning", "diag",  "info", "debug",
        "trace", "req",   "data",         "async", "func", "poll"};
    for (size_t level = 0; level < fr_count_of(levels); level++) {
        if (fr_text_matches_any(levels[level], fr_text_of(text))) {
            *(ucs_log_level_t *)field = (ucs_log_level_t)level;
            return true;
        }
    }
    return false;
}

static bool take_port(fr_text *text, double *port)
{
    fr_text_skip(text, "+");
    return fr_text_take_digits(text, port);
}

/* UCX takes any text that starts with a number, and has another after its first dash, if any. */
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
    int *families = field;
    families[0] = families[1] = AF_UNSPEC;
    for (fr_text list = fr_text_of(text), item; fr_text_next_item(&list, &item);) {
        int family = fr_text_matches_any("inet ipv4", item) ? AF_INET : AF_INET6;
        if (family == AF_INET6 && !fr_text_matches_any("inet6 ipv6", item))
            fr_warn_once("UCX_TCP_AF_PRIO names the unknown family '%.*s'; expected inet or inet6",
                         FR_TEXT_ARGS(item));
        else if (family != families[0])
            families[families[0] != AF_UNSPEC] = family;
    }
    return true;
}

const fr_setting_type fr_type_string = {parse_string, "a path"};
const fr_setting_type fr_type_name = {parse_string, "any text"};
const fr_setting_type fr_type_host_port = {parse_string, "HOST:PORT or [IPV6]:PORT"};
const fr_setting_type fr_type_devices = {
    parse_string,
    "all, or a list of names, which may hold * or a range such as [0-3]; a leading ^ excludes the "
    "whole list; empty for none"};
const fr_setting_type fr_type_method = {
    parse_method, "auto, single, tcp, pmix or mpi; the path of a plug-in, with a slash in it"};
const fr_setting_type fr_type_count = {parse_count, "a whole number; auto"};
const fr_setting_type fr_type_rails = {parse_rails, "a whole number; inf; auto"};
const fr_setting_type fr_type_bool = {parse_bool, "y, yes, on, true or 1; n, no, off, false or 0"};
const fr_setting_type fr_type_switch = {parse_switch,
                                        "y, yes, on, true or 1; n, no, off, false or 0; auto"};
const fr_setting_type fr_type_log_level = {
    parse_log_level,
    "fatal, error, warn, diag, info, debug, trace, req, data, async, func or poll"};
const fr_setting_type fr_type_ports = {parse_ports,
                                       "a port or LOW-HIGH, up to 65535; 0 for any port"};
const fr_setting_type fr_type_families = {parse_families, "a list of inet and inet6"};
