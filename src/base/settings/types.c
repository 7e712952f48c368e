#include "base/settings/types.h"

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

/* Takes a number such as 12, 0.5 or 1e-3. strtod() would follow the locale's decimal mark. */
static bool take_number(fr_text *text, double *number)
{
    bool has_digits = fr_text_take_digits(text, number);
    if (fr_text_skip(text, ".")) {
        size_t places = text->length;
        double fraction, scale = 1;
        has_digits |= fr_text_take_digits(text, &fraction);
        for (places -= text->length; places > 0; places--)
            scale *= 10;
        *number += fraction / scale;
    }
    if (fr_text_skip(text, "e")) {
        bool negative = !fr_text_skip(text, "+") && fr_text_skip(text, "-");
        double exponent;
        if (!fr_text_take_digits(text, &exponent) || exponent > 99)
            return false;
        for (int i = 0; i < (int)exponent; i++)
            *number = negative ? *number / 10 : *number * 10;
    }
    return has_digits;
}

/* A number and its unit, or "inf". Amounts that no clock or memory can reach count as infinite. */
static bool parse_amount(fr_text text, const meaning *units, size_t count, uint64_t *amount)
{
    if (fr_text_is(text, "inf")) {
        *amount = FR_INF;
        return true;
    }
    double number;
    int64_t unit;
    if (!take_number(&text, &number) || !look_up(fr_text_trim(text), units, count, &unit))
        return false;
    double rounded = number * (double)unit + 0.5;
    *amount = rounded < 0x1p62 ? (uint64_t)rounded : FR_INF;
    return true;
}

static bool parse_bytes(fr_text text, uint64_t *bytes)
{
    static const meaning units[] = {{"", 1},           {"b", 1},           {"k", 1LL << 10},
                                    {"kb", 1LL << 10}, {"kib", 1LL << 10}, {"m", 1LL << 20},
                                    {"mb", 1LL << 20}, {"mib", 1LL << 20}, {"g", 1LL << 30},
                                    {"gb", 1LL << 30}, {"gib", 1LL << 30}, {"t", 1LL << 40},
                                    {"tb", 1LL << 40}, {"tib", 1LL << 40}};

    if (fr_text_is(text, "auto")) {
        *bytes = FR_AUTO;
        return true;
    }
    /* Sizes have no fractions, so "8.192" is refused rather than taken for eight bytes. */
    fr_text whole, fraction;
    return !fr_text_split(text, '.', &whole, &fraction) &&
           parse_amount(text, units, COUNT(units), bytes);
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

static bool parse_size(const char *text, void *field)
{
    return parse_bytes(fr_text_of(text), field);
}

static bool parse_size_limit(const char *text, void *field)
{
    return parse_size(text, field) && *(uint64_t *)field != FR_AUTO;
}

static bool parse_buffer(const char *text, void *field)
{
    const uint64_t *size = field;
    return parse_size(text, field) && (*size == FR_AUTO || *size <= INT_MAX);
}

/* "SIZE", "intra:SIZE,inter:SIZE" or a mixture, in which a bare size covers what is not named. */
static bool parse_threshold(const char *text, void *field)
{
    fr_text intra = {NULL, 0}, inter = {NULL, 0}, bare = {NULL, 0};
    for (fr_text rest = fr_text_of(text), item, key, size; rest.length > 0;) {
        fr_text_split(rest, ',', &item, &rest);
        bool named = fr_text_split(item, ':', &key, &size);
        if (!named && !bare.at)
            bare = item;
        else if (named && fr_text_is(key, "intra"))
            intra = size;
        else if (named && fr_text_is(key, "inter"))
            inter = size;
        else
            return false;
    }

    fr_by_distance *threshold = field;
    if (!parse_bytes(bare.at ? bare : fr_text_of("auto"), &threshold->intra))
        return false;
    threshold->inter = threshold->intra;
    return (!intra.at || parse_bytes(intra, &threshold->intra)) &&
           (!inter.at || parse_bytes(inter, &threshold->inter));
}

static bool parse_time(const char *text, void *field)
{
    static const meaning units[] = {{"ns", 1},          {"us", 1000},         {"ms", 1000000},
                                    {"", 1000000000},   {"s", 1000000000},    {"sec", 1000000000},
                                    {"m", 60000000000}, {"min", 60000000000}, {"h", 3600000000000}};
    return parse_amount(fr_text_of(text), units, COUNT(units), field);
}

static bool parse_period(const char *text, void *field)
{
    uint64_t *period = field;
    if (!parse_time(text, period))
        return false;
    if (*period == 0)
        *period = FR_INF;
    return true;
}

static bool parse_port(fr_text text, uint16_t *port)
{
    double number;
    if (!fr_text_take_digits(&text, &number) || text.length > 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool parse_ports(const char *text, void *field)
{
    fr_port_range *range = field;
    fr_text first, last;
    if (!fr_text_split(fr_text_of(text), '-', &first, &last))
        last = first;
    return parse_port(first, &range->first) && parse_port(last, &range->last) &&
           range->first <= range->last;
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
            return false;
        if (family != families[0])
            families[families[0] != AF_UNSPEC] = (int)family;
    }
    return families[0] != AF_UNSPEC;
}

#define SIZE "a whole number of bytes with an optional K, M, G or T"
#define TIME "a number of seconds, or a number with ns, us, ms, s, m or h"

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
const fr_setting_type fr_type_size = {parse_size, SIZE "; inf; auto"};
const fr_setting_type fr_type_size_limit = {parse_size_limit, SIZE "; inf"};
const fr_setting_type fr_type_buffer = {
    parse_buffer, "a whole number of bytes with an optional K, M or G, below 2G; auto"};
const fr_setting_type fr_type_threshold = {parse_threshold,
                                           SIZE "; inf; auto; intra:SIZE,inter:SIZE"};
const fr_setting_type fr_type_time = {parse_time, TIME "; inf"};
const fr_setting_type fr_type_period = {parse_period, TIME "; 0 or inf for never"};
const fr_setting_type fr_type_ports = {parse_ports,
                                       "a port or LOW-HIGH, up to 65535; 0 for any port"};
const fr_setting_type fr_type_families = {parse_families, "a list of inet and inet6"};
