#include "perf/report.h"

#include "perf/tests.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BOX_RULE                                                                                 \
    "+-----------------------------------------------------------------------------------------" \
    "-----------------+"
#define GROUP_RULE                                                                               \
    "+--------------+--------------+------------------------------+---------------------+------" \
    "-----------------+"
#define COLUMN_RULE                                                                              \
    "+--------------+--------------+----------+---------+---------+----------+----------+------" \
    "-----+-----------+"

#define MICROSECONDS 1e6
#define MEBIBYTE 1048576.0

typedef struct {
    char text[256];
} label;

static void print_fact(const char *name, const char *value)
{
    printf("| %-13s %-90s |\n", name, value);
}

static void print_count(const char *name, uint64_t count)
{
    char value[24];
    snprintf(value, sizeof value, "%" PRIu64, count);
    print_fact(name, value);
}

void perf_report_description(const perf_params *params, bool closed)
{
    static const char *const memory_names[] = {"host", "cuda", "cuda-managed"};
    puts(BOX_RULE);
    print_fact("API:", "protocol layer");
    print_fact("Test:", perf_test_find(params->test)->title);
    print_fact("Data layout:", "(automatic)");
    print_fact("Send memory:", memory_names[params->send_memory]);
    print_fact("Recv memory:", memory_names[params->receive_memory]);
    print_count("Message size:", perf_message_size(params));
    print_count("Window size:", params->window);
    if (params->flags & PERF_TOUCH)
        print_fact("Payloads:", params->flags & PERF_VERIFY ? "verified" : "written and read");
    if (closed)
        puts(BOX_RULE);
}

static void print_csv_name(const char *name)
{
    if (!strpbrk(name, ",\"")) {
        printf("%s,", name);
        return;
    }
    putchar('"');
    for (; *name; name++)
        printf(*name == '"' ? "\"%c" : "%c", *name);
    fputs("\",", stdout);
}

void perf_report_heading(const perf_report *report, const char *const *batch_files, size_t count)
{
    double rank = report->params->percentile;
    if (report->format.csv) {
        for (size_t i = 0; i < count; i++)
            print_csv_name(basename(batch_files[i]));
        printf("iterations,%.1f_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,"
               "overall_mr%s\n",
               rank, report->format.transports ? ",transports" : "");
        return;
    }

    bool latency = count == 0 && perf_test_find(report->params->test)->ping_pong;
    puts(GROUP_RULE);
    printf("|              |              |       %8s (usec)        |   bandwidth (MB/s)  |"
           "  message rate (msg/s) |\n",
           latency ? "latency" : "overhead");
    puts(COLUMN_RULE);
    printf("|    %5s     | # iterations |%5.1f%%ile | average | overall |  average |  overall |"
           "  average  |  overall  |\n",
           report->format.final_only ? "Test" : "Stage", rank);
    puts(COLUMN_RULE);
}

static label join_names(const perf_report *report)
{
    label joined = {""};
    for (char *const *name = report->names; *name; name++) {
        size_t used = strlen(joined.text);
        snprintf(joined.text + used, sizeof joined.text - used, "%s%s", used ? "/" : "", *name);
    }
    return joined;
}

void perf_report_start(const perf_report *report)
{
    if (!report->names[0] || report->format.csv || report->format.final_only)
        return;
    static const char rule[] = COLUMN_RULE;
    label name = join_names(report);
    size_t covered = 1 + strlen(name.text);
    printf("+%s%s\n", name.text, covered < sizeof rule ? rule + covered : "");
}

/* The commas are written here because few compute nodes have a locale that would supply them. */
static void print_number(const perf_format *format, int width, int decimals, double value)
{
    char plain[48], grouped[64];
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    size_t digits = strcspn(plain, "."), used = 0;
    for (size_t i = 0; plain[i]; i++) {
        if (format->separators && !format->csv && i > 0 && i < digits && (digits - i) % 3 == 0)
            grouped[used++] = ',';
        grouped[used++] = plain[i];
    }
    grouped[used] = '\0';
    if (format->csv)
        printf(",%s", grouped);
    else
        printf(" %*s", width, grouped);
}

static void begin_row(const perf_report *report, const char *stage, uint64_t iterations)
{
    if (report->format.csv) {
        for (char *const *name = report->names; *name; name++)
            print_csv_name(*name);
        printf("%" PRIu64, iterations);
    } else {
        printf("%-10s", stage);
        print_number(&report->format, 17, 0, (double)iterations);
    }
}

static void end_row(const perf_format *format, const char *transports)
{
    if (format->transports)
        printf("%s%s", format->csv ? "," : "  ", transports);
    putchar('\n');
}

static double mebibytes(const perf_report *report)
{
    return (double)perf_message_size(report->params) / MEBIBYTE;
}

static void print_figures(const perf_report *report, const perf_figures *figures)
{
    const perf_format *format = &report->format;
    print_number(format, 10, 3, figures->percentile * MICROSECONDS);
    print_number(format, 9, 3, figures->recent * MICROSECONDS);
    print_number(format, 9, 3, figures->overall * MICROSECONDS);
    print_number(format, 11, 2, mebibytes(report) / figures->recent);
    print_number(format, 10, 2, mebibytes(report) / figures->overall);
    print_number(format, 11, 0, 1 / figures->recent);
    print_number(format, 11, 0, 1 / figures->overall);
}

/* The threads' mean time, and their total bandwidth and rate. */
static void print_totals(const perf_report *report, const perf_figures *figures)
{
    double time = 0, rate = 0;
    for (uint64_t i = 0; i < report->params->threads; i++) {
        time += figures[i].overall / (double)report->params->threads;
        rate += 1 / figures[i].overall;
    }
    print_number(&report->format, 29, 3, time * MICROSECONDS);
    print_number(&report->format, 22, 2, rate * mebibytes(report));
    print_number(&report->format, 23, 0, rate);
}

void perf_report_interim(const perf_report *report, unsigned thread, const perf_figures *figures)
{
    /* CSV has no column that could tell the threads apart. */
    if (report->format.final_only || (report->format.csv && report->params->threads > 1))
        return;
    char stage[32];
    snprintf(stage, sizeof stage, "[thread %u]", thread);
    flockfile(stdout);
    begin_row(report, stage, figures->iterations);
    print_figures(report, figures);
    end_row(&report->format, "");
    funlockfile(stdout);
}

void perf_report_final(const perf_report *report, const perf_figures *figures,
                       const char *transports)
{
    label name = join_names(report);
    begin_row(report, report->format.final_only ? name.text : "Final:", figures->iterations);
    if (report->params->threads > 1)
        print_totals(report, figures);
    else
        print_figures(report, figures);
    end_row(&report->format, transports);
}
