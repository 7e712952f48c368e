/*
 * Sizes and times. Ferrule's own settings take a number and a unit. Those that UCX has also take
 * all that its scanf() lets through: a sign, and anything after the first two letters of a unit.
 */
#include "base/clock.h"
#include "base/settings/names.h"
#include "base/settings/settings.h"
#include "base/settings/text.h"
#include "base/settings/types.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

/* Each list of these ends with a null pattern. */
typedef struct {
    const char *patterns;
    uint64_t value;
} unit;

static const unit size_units[] = {{"b", 1},
                                  {"k kb kib", 1ULL << 10},
                                  {"m mb mib", 1ULL << 20},
                                  {"g gb gib", 1ULL << 30},
                                  {"t tb tib", 1ULL << 40},
                                  {NULL, 0}};
static const unit loose_size_units[] = {{"bb*", 1},          {"kb*", 1ULL << 10},
                                        {"mb*", 1ULL << 20}, {"gb*", 1ULL << 30},
                                        {"tb*", 1ULL << 40}, {NULL, 0}};
static const unit time_units[] = {{"s sec", FR_SECOND},
                                  {"ns", 1},
                                  {"us", FR_MICROSECOND},
                                  {"ms", FR_MILLISECOND},
                                  {"m min", 60 * FR_SECOND},
                                  {"h", 3600 * FR_SECOND},
                                  {NULL, 0}};
static const unit loose_time_units[] = {
    {"ns*", 1}, {"us*", FR_MICROSECOND}, {"ms*", FR_MILLISECOND}, {NULL, 0}};

/* `text` must be part of a C string. The program's locale may have another decimal mark. */
static bool take_number(fr_text *text, double *number)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    *number = strtod_l(text->at, &end, plain);
    freelocale(plain);
    size_t length = (size_t)(end - text->at);
    if (length == 0 || length > text->length)
        return false;
    *text = fr_text_trim((fr_text){end, text->length - length});
    return true;
}

/* Zero if the list lacks it. */
static uint64_t value_of(fr_text name, const unit *units)
{
    while (units->patterns && !fr_text_matches_any(units->patterns, name))
        units++;
    return units->value;
}

/* A bare number is in the first of `units`. `loose_units` is null for Ferrule's own settings. */
static bool parse_amount(fr_text text, const unit *units, const unit *loose_units, uint64_t *amount)
{
    double number;
    if (!take_number(&text, &number) || !(loose_units || number >= 0))
        return false;
    /* scanf() swallows an exponent that has no digits. */
    if (loose_units && fr_text_skip(&text, "e") && !fr_text_skip(&text, "+"))
        fr_text_skip(&text, "-");

    uint64_t scale = text.length == 0 ? units->value : value_of(text, units);
    if (!scale && loose_units)
        scale = value_of(text, loose_units);

    /* What no clock or memory can reach is infinite. In UCX, a negative amount wraps to that. */
    double rounded = number * (double)scale + 0.5;
    *amount = number >= 0 && rounded < 0x1p62 ? (uint64_t)rounded : FR_INF;
    return scale != 0;
}

/* Sizes have no fractions, so "8.192" is refused rather than taken for eight bytes. */
static bool parse_bytes(fr_text text, const unit *loose_units, uint64_t *bytes)
{
    return !memchr(text.at, '.', text.length) && parse_amount(text, size_units, loose_units, bytes);
}

static bool parse_ucx_bytes(fr_text text, uint64_t *bytes)
{
    /* UCX stores "auto" as -2, and cannot tell the two apart. */
    if (!fr_text_matches_any("auto -2", text))
        return parse_bytes(text, loose_size_units, bytes);
    *bytes = FR_AUTO;
    return true;
}

static bool parse_size(const char *text, void *field)
{
    return parse_ucx_bytes(fr_text_of(text), field);
}

static bool parse_size_limit(const char *text, void *field)
{
    return parse_bytes(fr_text_of(text), NULL, field);
}

/* "SIZE", "intra:SIZE,inter:SIZE" or a mixture, in which a bare size covers what is not named. */
static bool parse_threshold(const char *text, void *field)
{
    fr_text intra = {NULL, 0}, inter = {NULL, 0}, bare = {NULL, 0};
    unsigned bare_count = 0;
    for (fr_text rest = fr_text_of(text), item, key, size, excess; rest.length > 0;) {
        fr_text_split(rest, ',', &item, &rest);
        if (fr_text_split(item, ':', &key, &size)) {
            if (!fr_text_matches_any("intra inter", key))
                return false;
            fr_text_split(size, ':', fr_text_is(key, "intra") ? &intra : &inter, &excess);
        } else if (item.length > 0) {
            bare = item;
            bare_count++;
        }
    }
    if (!intra.at && !inter.at && !bare.at)
        return false;
    if (bare_count > 1)
        fr_warn_once("UCX_RNDV_THRESH=%s has several sizes; as in UCX, only the last, %.*s, counts",
                     text, FR_TEXT_ARGS(bare));

    fr_by_distance *threshold = field;
    fr_text otherwise = bare.at ? bare : fr_text_of("auto");
    return parse_ucx_bytes(intra.at ? intra : otherwise, &threshold->intra) &&
           parse_ucx_bytes(inter.at ? inter : otherwise, &threshold->inter);
}

static bool parse_time(const char *text, void *field)
{
    return parse_amount(fr_text_of(text), time_units, NULL, field);
}

static bool parse_period_in(const char *text, const unit *loose_units, uint64_t *period)
{
    if (!parse_amount(fr_text_of(text), time_units, loose_units, period))
        return false;
    if (*period == 0)
        *period = FR_INF;
    return true;
}

static bool parse_period(const char *text, void *field)
{
    return parse_period_in(text, NULL, field);
}

static bool parse_keepalive(const char *text, void *field)
{
    bool is_auto = fr_text_is(fr_text_of(text), "auto");
    return parse_period_in(is_auto ? FR_DEFAULT_KEEPALIVE : text, loose_time_units, field);
}

#define SIZE "a whole number of bytes with an optional K, M, G or T"
#define TIME "a number of seconds, or a number with ns, us, ms, s, m or h"

const fr_setting_type fr_type_size = {parse_size, SIZE "; inf or -1; auto"};
const fr_setting_type fr_type_size_limit = {parse_size_limit, SIZE "; inf"};
const fr_setting_type fr_type_threshold = {parse_threshold,
                                           SIZE "; inf or -1; auto; intra:SIZE,inter:SIZE"};
const fr_setting_type fr_type_time = {parse_time, TIME "; inf"};
const fr_setting_type fr_type_period = {parse_period, TIME "; 0 or inf for never"};
const fr_setting_type fr_type_keepalive = {parse_keepalive,
                                           TIME "; 0, inf or -1 for never; auto for the default"};
