/* The tables of `ferrule top`: their rows, in order, and the columns that there is room for. */
#include "inspect/jobs.h"
#include "top.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    GAP = 2,
    WIDEST_CELL = 28,
};

typedef enum {
    COLUMN_JOB,
    COLUMN_WORKER,
    COLUMN_PEER,
    COLUMN_PID,
    COLUMN_OUT_COUNT,
    COLUMN_OUT_BYTES,
    COLUMN_IN_COUNT,
    COLUMN_IN_BYTES,
    COLUMN_QUEUE,
    COLUMN_AWAY,
    COLUMN_STATE,
    COLUMN_OVER,
} column;

/* A figure's column starts wide enough for any, so that the table keeps still. */
static const struct {
    const char *heading;
    int figure_width; /* zero for text */
} columns[TOP_COLUMNS] = {
    {"JOB", 0},    {"WORKER", 0}, {"PEER", 0},  {"PID", 3},  {"SEND/s", 6}, {"OUT/s", 8},
    {"RECV/s", 6}, {"IN/s", 8},   {"QUEUE", 5}, {"AWAY", 6}, {"STATE", 0},  {"OVER", 0},
};

static const column dropped_first[] = {COLUMN_PID,  COLUMN_IN_COUNT, COLUMN_OUT_COUNT,
                                       COLUMN_JOB,  COLUMN_QUEUE,    COLUMN_OVER,
                                       COLUMN_AWAY, COLUMN_IN_BYTES, COLUMN_STATE};

const char *top_cut(report *memory, const char *text, int width, int *taken)
{
    size_t left = strlen(text);
    char *cut = report_allocate(memory, left + 1, 1), *end = cut;
    for (*taken = 0; left;) {
        wchar_t character;
        size_t size = mbrtowc(&character, text, left, &(mbstate_t){0});
        int needed = size <= left ? wcwidth(character) : -1;
        if (*taken + abs(needed) > width)
            break;
        if (needed < 0) {
            for (size = 1; (text[size] & 0xc0) == 0x80;)
                size++;
            *end++ = '?';
        } else {
            end = mempcpy(end, text, size);
        }
        *taken += abs(needed);
        text += size;
        left -= size;
    }
    return cut;
}

/* Rows */

/* In a pair's row it is the peer's, which the report may lack. */
static double away_of(const rate_row *row)
{
    const report_worker *worker = row->peer ? row->peer->worker : row->worker;
    return worker ? worker->away_age : -1;
}

static double weight_of(const rate_row *row, top_sort sort)
{
    switch (sort) {
    case SORT_BYTES:
        return row->rate.out_bytes + row->rate.in_bytes;
    case SORT_MESSAGES:
        return row->rate.out_count + row->rate.in_count;
    case SORT_QUEUE:
        return row->so_far.pending;
    case SORT_AWAY:
        return away_of(row);
    default:
        return 0;
    }
}

static int compare_rows(const void *left, const void *right, void *sort)
{
    const rate_row *a = *(const rate_row *const *)left, *b = *(const rate_row *const *)right;
    int order = ORDER(weight_of(b, *(top_sort *)sort), weight_of(a, *(top_sort *)sort));
    if (!order)
        order = ORDER(a->worker->job, b->worker->job);
    if (!order)
        order = ORDER(a->worker->index, b->worker->index);
    if (!order && a->peer && b->peer)
        order = ORDER((unsigned)a->peer->rank, (unsigned)b->peer->rank);
    return order ? order : ORDER(a, b);
}

top_table top_choose_rows(report *memory, const sample *now, top_view view, top_sort sort,
                          uint64_t selected)
{
    top_table table = {.memory = memory, .view = view};
    table.rows = report_allocate(memory, now->row_count, sizeof(rate_row *));
    for (size_t i = 0; i < now->row_count; i++) {
        const rate_row *row = &now->rows[i];
        if (!row->peer == (view == VIEW_WORKERS) &&
            (view != VIEW_PEERS || row->worker->id == selected))
            table.rows[table.row_count++] = row;
    }
    qsort_r(table.rows, table.row_count, sizeof(rate_row *), compare_rows, &sort);

    table.widths[COLUMN_JOB] = now->all.job_count > 1 && view != VIEW_PEERS;
    table.widths[COLUMN_WORKER] = view != VIEW_PEERS;
    table.widths[COLUMN_PEER] = view != VIEW_WORKERS;
    table.widths[COLUMN_PID] = view == VIEW_WORKERS;
    for (column each = COLUMN_OUT_COUNT; each < TOP_COLUMNS; each++)
        table.widths[each] = 1;
    return table;
}

/* Cells */

/* A trickle must not look like nothing. */
static const char *count_rate(report *memory, double rate)
{
    return rate > 0 && rate < 0.95 ? "<1" : report_format(memory, "%s", COUNT(rate));
}

static const char *transport_of(report *memory, const rate_row *row)
{
    const char *names = totals_transports(memory, row->so_far.transports);
    if (row->peer && *row->peer->devices)
        return report_format(memory, "%s %s", names, row->peer->devices);
    return names;
}

static const char *state_of(const rate_row *row)
{
    if (!row->peer)
        return totals_state(row->worker);
    return row->peer->held_age >= 0 ? "held" : peer_state_names[row->peer->state];
}

static const char *cell_text(report *memory, const rate_row *row, column which)
{
    switch (which) {
    case COLUMN_JOB:
        return row->worker->job->name;
    case COLUMN_WORKER:
        return row->worker->label;
    case COLUMN_PEER:
        return jobs_peer_label(memory, row->peer);
    case COLUMN_PID:
        return report_format(memory, "%u", (unsigned)row->worker->pid);
    case COLUMN_OUT_COUNT:
        return count_rate(memory, row->rate.out_count);
    case COLUMN_OUT_BYTES:
        return report_format(memory, "%s", BYTES(ceil(row->rate.out_bytes)));
    case COLUMN_IN_COUNT:
        return count_rate(memory, row->rate.in_count);
    case COLUMN_IN_BYTES:
        return report_format(memory, "%s", BYTES(ceil(row->rate.in_bytes)));
    case COLUMN_QUEUE:
        return report_format(memory, "%s", COUNT(row->so_far.pending));
    case COLUMN_AWAY:
        return away_of(row) < 0 ? "-" : report_format(memory, "%s", SECONDS(away_of(row)));
    case COLUMN_STATE:
        return state_of(row);
    default:
        return transport_of(memory, row);
    }
}

void top_fit_columns(top_table *table, size_t first, size_t count, int width)
{
    int total = -GAP;
    for (column each = 0; each < TOP_COLUMNS; each++) {
        if (!table->widths[each])
            continue;
        int widest = (int)strlen(columns[each].heading), taken;
        widest = columns[each].figure_width > widest ? columns[each].figure_width : widest;
        for (size_t i = first; i < first + count; i++) {
            top_cut(table->memory, cell_text(table->memory, table->rows[i], each),
                    width == INT_MAX ? width : WIDEST_CELL, &taken);
            widest = taken > widest ? taken : widest;
        }
        table->widths[each] = widest;
        total += widest + GAP;
    }
    for (size_t i = 0; i < sizeof dropped_first / sizeof *dropped_first && total > width; i++) {
        if (table->widths[dropped_first[i]])
            total -= table->widths[dropped_first[i]] + GAP;
        table->widths[dropped_first[i]] = 0;
    }
}

const char *top_format_row(const top_table *table, const rate_row *row)
{
    const char *line = "";
    int owed = 0; /* spaces, which are written only if something follows them */
    for (column each = 0; each < TOP_COLUMNS; each++) {
        int width = table->widths[each], taken;
        if (!width)
            continue;
        const char *text = row ? cell_text(table->memory, row, each) : columns[each].heading;
        text = top_cut(table->memory, text, width, &taken);
        int before = columns[each].figure_width ? width - taken : 0;
        line = report_format(table->memory, "%s%*s%s", line, owed + before, "", text);
        owed = width - taken - before + GAP;
    }
    return line;
}
