/* One frame of `ferrule top`: a title, the verdicts, a table and the keys. */
#include "top.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    PLAIN_PAIRS = 10,
    VERDICT_LINES = 3,
};

/* Parameters of ANSI's "select graphic rendition". */
#define PLAIN ""
#define BOLD "1"
#define REVERSE "7"

static const char *const status_colours[STATUSES] = {"32", "33", "33", "1;31"};
static const char *const sort_names[SORTS] = {"rank", "bytes", "messages", "queue", "time away"};

typedef struct {
    report memory; /* the frame's own, since keys may redraw one sample any number of times */
    const sample *now;
    top_choices *chosen;
    int rows, columns, row;
} frame;

static const char *title_of(report *memory, const sample *now)
{
    double bytes = 0;
    for (size_t i = 0; i < now->row_count; i++)
        bytes += now->rows[i].peer ? 0 : now->rows[i].rate.out_bytes;
    char clock[16];
    strftime(clock, sizeof clock, "%T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    size_t workers = now->all.worker_count, jobs = now->all.job_count;
    if (!workers)
        return report_format(memory, "ferrule top  %s  no Ferrule workers", clock);
    return report_format(memory, "ferrule top  %s  %zu worker%s in %zu job%s, sending %s/s", clock,
                         workers, PLURAL(workers, "s"), jobs, PLURAL(jobs, "s"), BYTES(bytes));
}

static const char *verdict_of(report *memory, const report_job *job)
{
    const char *text = report_format(memory, "Job %s is %s.", job->name, status_names[job->status]);
    if (job->finding_count)
        text = report_format(memory, "%s %s", text, job->findings[0].text);
    if (job->finding_count > 1)
        text = report_format(memory, "%s 'ferrule inspect' has %zu more.", text,
                             job->finding_count - 1);
    return text;
}

/* Plain text */

static void print_table(top_table *table, size_t count)
{
    if (!count)
        return;
    top_fit_columns(table, 0, count, INT_MAX);
    printf("\n%s\n", top_format_row(table, NULL));
    for (size_t i = 0; i < count; i++)
        puts(top_format_row(table, table->rows[i]));
}

static bool is_busy(const rate_row *row)
{
    return row->rate.out_bytes + row->rate.in_bytes + row->rate.out_count + row->rate.in_count > 0;
}

void top_print(const sample *now)
{
    report memory = {0};
    puts(title_of(&memory, now));
    for (size_t i = 0; i < now->all.job_count; i++)
        puts(verdict_of(&memory, &now->all.jobs[i]));
    for (size_t i = 0; i < now->all.note_count; i++)
        puts(now->all.notes[i]);
    top_table workers = top_choose_rows(&memory, now, VIEW_WORKERS, SORT_RANK, 0);
    print_table(&workers, workers.row_count);

    top_table pairs = top_choose_rows(&memory, now, VIEW_PAIRS, SORT_BYTES, 0);
    size_t busy = 0;
    for (size_t i = 0; i < pairs.row_count && busy < PLAIN_PAIRS; i++) {
        if (is_busy(pairs.rows[i]))
            pairs.rows[busy++] = pairs.rows[i];
    }
    print_table(&pairs, busy);
    putchar('\n');
    report_free(&memory);
}

/* The screen. Each line is written over the old one, and nothing is cleared first. */

static void put_line(frame *out, const char *style, const char *text)
{
    if (out->row == out->rows)
        return;
    int taken;
    text = top_cut(&out->memory, text, out->columns, &taken);
    int padding = strcmp(style, REVERSE) == 0 ? out->columns - taken : 0;

    /* In the last column, the cursor stays on the character, and erasing would take that too. */
    printf("\033[%dH\033[%sm%s%*s\033[m%s", ++out->row, style, text, padding, "",
           taken + padding < out->columns ? "\033[K" : "");
}

static void put_wrapped(frame *out, const char *style, const char *text, int last_row)
{
    int taken;
    text = top_cut(&out->memory, text, INT_MAX, &taken);
    while (*text && out->row < last_row) {
        bool is_last = out->row + 1 == last_row;
        size_t length = strlen(top_cut(&out->memory, text, out->columns, &taken));
        if (text[length] && is_last)
            length = strlen(top_cut(&out->memory, text, out->columns - 3, &taken));
        const char *space = text[length] ? memrchr(text, ' ', length + 1) : NULL;
        length = space ? (size_t)(space - text) : length;
        put_line(out, style,
                 report_format(&out->memory, "%.*s%s", (int)length, text,
                               text[length] && is_last ? "..." : ""));
        text += length + (space != NULL);
    }
}

/* The worst come first, and all together get a third of the screen. */
static void put_verdicts(frame *out)
{
    const report *all = &out->now->all;
    int last_row = out->row + out->rows / 3;
    size_t left = all->job_count;
    for (int status = STATUSES - 1; status >= 0; status--) {
        for (size_t i = 0; i < all->job_count; i++) {
            int room = last_row - out->row - (left > 1 && left < all->job_count);
            if ((int)all->jobs[i].status != status || room <= 0)
                continue;
            if (all->job_count > 1 && room > VERDICT_LINES)
                room = VERDICT_LINES;
            put_wrapped(out, out->chosen->colour ? status_colours[status] : PLAIN,
                        verdict_of(&out->memory, &all->jobs[i]), out->row + room);
            left--;
        }
    }
    if (left)
        put_wrapped(out, PLAIN, report_format(&out->memory, "... and %zu more, no worse", left),
                    last_row);
    for (size_t i = 0; i < all->note_count; i++)
        put_wrapped(out, PLAIN, all->notes[i], last_row);
}

static void switch_view(top_choices *chosen, int key)
{
    top_view view = chosen->view;
    if (key == 's')
        chosen->sorts[view] = (chosen->sorts[view] + 1) % SORTS;
    else if (key == 'p' || key == '\t')
        view = view == VIEW_PAIRS ? VIEW_WORKERS : VIEW_PAIRS;
    else if (key == '\n' || key == '\r')
        view = view == VIEW_PEERS ? VIEW_WORKERS : VIEW_PEERS;
    else if (key == KEY_RIGHT || key == KEY_LEFT)
        view = key == KEY_LEFT ? VIEW_WORKERS : VIEW_PEERS;
    if (view != chosen->view)
        chosen->cursor = chosen->first = 0;
    chosen->view = view;
}

static size_t moved(size_t cursor, int key, size_t page, size_t count)
{
    size_t up = key == KEY_UP || key == 'k' ? 1 : key == KEY_PAGE_UP ? page : 0;
    size_t down = key == KEY_DOWN || key == 'j' ? 1 : key == KEY_PAGE_DOWN ? page : 0;
    if (key == KEY_HOME || up > cursor || !count)
        return 0;
    return key == KEY_END || cursor - up + down >= count ? count - 1 : cursor - up + down;
}

static void move_cursor(top_choices *chosen, const top_table *table, int key, size_t page)
{
    for (size_t i = 0; i < table->row_count && table->view == VIEW_WORKERS; i++) {
        if (table->rows[i]->worker->id == chosen->selected && chosen->follows)
            chosen->cursor = i;
    }
    chosen->cursor = moved(chosen->cursor, key == 's' ? KEY_HOME : key, page, table->row_count);
    chosen->follows = chosen->cursor > 0 || table->view != VIEW_WORKERS;
    if (table->row_count)
        chosen->selected = table->rows[chosen->cursor]->worker->id;
    if (chosen->first + page > table->row_count)
        chosen->first = table->row_count > page ? table->row_count - page : 0;
    if (chosen->cursor < chosen->first)
        chosen->first = chosen->cursor;
    if (chosen->cursor >= chosen->first + page)
        chosen->first = chosen->cursor + 1 - page;
}

static const char *caption_of(frame *out, const top_table *table, size_t shown)
{
    const top_choices *chosen = out->chosen;
    const char *text = table->view == VIEW_PAIRS ? "Pairs" : "Workers";
    if (table->view == VIEW_PEERS) {
        text = "Peers of a worker that has gone";
        for (size_t i = 0; i < out->now->all.worker_count; i++) {
            const report_worker *worker = out->now->all.workers[i];
            if (worker->id == chosen->selected)
                text = report_format(&out->memory, "Peers of %s", worker->label);
        }
    }
    text = report_format(&out->memory, "%s, by %s", text, sort_names[chosen->sorts[table->view]]);
    if (shown == table->row_count)
        return text;
    return report_format(&out->memory, "%s: %zu-%zu of %zu", text, chosen->first + 1,
                         chosen->first + shown, table->row_count);
}

static void put_table(frame *out, int key)
{
    top_choices *chosen = out->chosen;
    top_table table = top_choose_rows(&out->memory, out->now, chosen->view,
                                      chosen->sorts[chosen->view], chosen->selected);
    if (out->rows >= 12)
        put_line(out, PLAIN, "");
    bool has_caption = out->rows >= 8;
    int room = out->rows - out->row - has_caption - 2;
    size_t page = room > 0 ? (size_t)room : 1;
    move_cursor(chosen, &table, key, page);
    size_t shown = table.row_count < page ? table.row_count : page;
    top_fit_columns(&table, chosen->first, shown, out->columns);

    if (has_caption)
        put_line(out, PLAIN, caption_of(out, &table, shown));
    put_line(out, BOLD, top_format_row(&table, NULL));
    for (size_t i = chosen->first; i < chosen->first + shown; i++)
        put_line(out, i == chosen->cursor ? REVERSE : PLAIN, top_format_row(&table, table.rows[i]));
}

void top_draw(const sample *now, top_choices *chosen, int key, const terminal *screen)
{
    static const char *const keys[VIEWS] = {
        [VIEW_WORKERS] = "q quit  s sort  p pairs  Enter peers  Up/Down select",
        [VIEW_PAIRS] = "q quit  s sort  p workers  Enter peers  Up/Down select",
        [VIEW_PEERS] = "q quit  s sort  p pairs  Enter workers  Up/Down scroll",
    };
    frame out = {.now = now, .chosen = chosen, .rows = screen->rows, .columns = screen->columns};
    switch_view(chosen, key);
    if (out.rows >= 6)
        put_line(&out, BOLD, title_of(&out.memory, now));
    put_verdicts(&out);
    put_table(&out, key);
    while (out.row < out.rows - 1)
        put_line(&out, PLAIN, "");
    put_line(&out, BOLD, keys[chosen->view]);
    report_free(&out.memory);
}
