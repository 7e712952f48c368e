/* The parts of `ferrule top`. */
#ifndef FERRULE_TOOLS_INSPECT_TOP_TOP_H
#define FERRULE_TOOLS_INSPECT_TOP_TOP_H

#include "rates.h"
#include "terminal.h"

typedef enum {
    VIEW_WORKERS,
    VIEW_PAIRS,
    VIEW_PEERS, /* of the selected worker */
    VIEWS
} top_view;

typedef enum {
    SORT_RANK,
    SORT_BYTES,
    SORT_MESSAGES,
    SORT_QUEUE,
    SORT_AWAY,
    SORTS
} top_sort;

/* table.c */

#define TOP_COLUMNS 12

typedef struct {
    report *memory;
    top_view view;
    const rate_row **rows;
    size_t row_count;
    int widths[TOP_COLUMNS]; /* zero for a column that is left out */
} top_table;

top_table top_choose_rows(report *memory, const sample *now, top_view view, top_sort sort,
                          uint64_t selected);

/* Fits the columns to these rows, and drops the least important until the rest fit `width`. */
void top_fit_columns(top_table *table, size_t first, size_t count, int width);

/* With no row, the headings. */
const char *top_format_row(const top_table *table, const rate_row *row);

/* As much of the text as fits in `width` columns of a terminal, and how many it takes. */
const char *top_cut(report *memory, const char *text, int width, int *taken);

/* screen.c */

/* What the keys have chosen. It outlasts the samples, so it names a worker by its id. */
typedef struct {
    top_view view;
    top_sort sorts[VIEWS];
    uint64_t selected;
    size_t cursor, first; /* rows of the table: the selected one, and the first on the screen */
    bool follows; /* the cursor stays with the selected worker, wherever sorting takes that */
    bool colour;
} top_choices;

/* Acts on the key, which may be EVENT_NONE, and draws the whole screen. */
void top_draw(const sample *now, top_choices *chosen, int key, const terminal *screen);

/* The same facts as lines of plain text. */
void top_print(const sample *now);

#endif
