/*
 * The traffic matrix as a heat map. All the cells of one colour are one path, and the figures are
 * in attributes for the script to show: an element for each of 65,536 cells would be slow to open.
 */
#include "html.h"
#include "matrix.h"

#include <math.h>
#include <string.h>

enum {
    SIDE = 512,
    TOP = 26,
    SHADES = 8,      /* html_style has this many of each hue */
    MOST_TICKS = 16, /* with more lines, only some have one */
    MOST_FIGURES = 8,
    MOST_GRID = 64,
    MOST_HOST_RUNS = 64,
    CHARACTER = 9, /* a generous width */
};

typedef struct {
    report *all;
    FILE *page;
    matrix traffic;
    double cell;      /* its side */
    int lowest, step; /* shade N starts at 2 ** (lowest + N * step) bytes */
    bool has_slow, has_absent;
} heat_map;

static const matrix_cell *cell_at(const heat_map *map, size_t sender, size_t receiver)
{
    return &map->traffic.cells[sender * map->traffic.size + receiver];
}

static int magnitude(const matrix_cell *cell)
{
    return ilogb(fmax(cell->bytes, 1));
}

/* Returns false if nothing has moved. */
static bool fit_scale(heat_map *map)
{
    int least = 1000, most = -1;
    for (size_t i = 0; i < map->traffic.size * map->traffic.size; i++) {
        const matrix_cell *cell = &map->traffic.cells[i];
        if (!cell->transports)
            continue;
        least = magnitude(cell) < least ? magnitude(cell) : least;
        most = magnitude(cell) > most ? magnitude(cell) : most;
        map->has_slow |= cell->slow;
    }
    map->step = (most - least) / SHADES + 1;
    map->lowest = most + 1 > SHADES * map->step ? most + 1 - SHADES * map->step : 0;
    return most >= 0;
}

/* The shades of the slow hue follow the others. An empty cell gives -1. */
static int colour_of(const heat_map *map, const matrix_cell *cell)
{
    if (!cell->transports)
        return -1;
    return (magnitude(cell) - map->lowest) / map->step + (cell->slow ? SHADES : 0);
}

static const char *class_of(const heat_map *map, int colour)
{
    return report_format(map->all, "%s%d", colour < SHADES ? "fast" : "slow", colour % SHADES);
}

static void draw_colour(const heat_map *map, int colour)
{
    size_t size = map->traffic.size;
    bool started = false;
    for (size_t y = 0; y < size; y++) {
        for (size_t x = 0; x < size; x++) {
            size_t run = 0;
            while (x + run < size && colour_of(map, cell_at(map, y, x + run)) == colour)
                run++;
            if (!run)
                continue;
            if (!started)
                fprintf(map->page, "<path class=\"%s\" d=\"", class_of(map, colour));
            started = true;
            fprintf(map->page, "M%zu %zuh%zuv1h-%zuz", x, y, run, run);
            x += run;
        }
    }
    if (started)
        fputs("\"/>\n", map->page);
}

/* A pair is "receiver,bytes,messages,transports,slow", with a bit for each transport. */
static void write_line(const heat_map *map, size_t sender)
{
    const matrix_line *line = &map->traffic.lines[sender];
    fprintf(map->page, "<g data-label=\"%s\"", html_escape(map->all, line->label));
    if (line->host)
        fprintf(map->page, " data-host=\"%s\"", html_escape(map->all, line->host));
    fputs(" data-pairs=\"", map->page);
    for (size_t receiver = 0; receiver < map->traffic.size; receiver++) {
        const matrix_cell *cell = cell_at(map, sender, receiver);
        if (cell->transports)
            fprintf(map->page, "%zu,%.0f,%.0f,%u,%d ", receiver, cell->bytes, cell->count,
                    cell->transports, cell->slow);
    }
    fputs("\"/>\n", map->page);
}

/* A square is one unit here. */
static void draw_cells(heat_map *map)
{
    size_t size = map->traffic.size;
    fprintf(map->page, "<g class=\"cells\" transform=\"scale(%f)\" data-transports=\"", map->cell);
    for (int transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++)
        fprintf(map->page, "%s ", transport_names[transport]);
    fprintf(map->page, "\">\n<rect class=\"none\" width=\"%zu\" height=\"%zu\"/>\n", size, size);
    for (size_t i = 0; i < size; i++) {
        if (!map->traffic.lines[i].host) {
            fprintf(map->page, "<path class=\"absent\" d=\"M0 %zuh%zuv1H0z\"/>\n", i, size);
            map->has_absent = true;
        }
    }
    for (int colour = 0; colour < 2 * SHADES; colour++)
        draw_colour(map, colour);
    for (size_t i = 1; i < size && size <= MOST_GRID; i++)
        fprintf(map->page, "<path class=\"grid\" d=\"M0 %zuh%zuM%zu 0v%zu\"/>\n", i, size, i, size);
    for (size_t i = 0; i < size; i++)
        write_line(map, i);
    fputs("<path class=\"cursor\"/>\n</g>\n", map->page);
}

static void draw_figures(const heat_map *map)
{
    for (size_t y = 0; y < map->traffic.size; y++) {
        for (size_t x = 0; x < map->traffic.size; x++) {
            const matrix_cell *cell = cell_at(map, y, x);
            if (cell->transports)
                fprintf(map->page, "<text class=\"figure%s\" x=\"%.1f\" y=\"%.1f\">%s</text>\n",
                        colour_of(map, cell) % SHADES >= SHADES / 2 ? " strong" : "",
                        ((double)x + 0.5) * map->cell, ((double)y + 0.5) * map->cell,
                        BYTES(cell->bytes));
        }
    }
}

/* Among many ranks, a few slow pairs are too small to catch the eye. */
static void flag_slow_rows(const heat_map *map)
{
    for (size_t y = 0; y < map->traffic.size; y++) {
        bool slow = false;
        for (size_t x = 0; x < map->traffic.size; x++)
            slow |= colour_of(map, cell_at(map, y, x)) >= SHADES;
        if (slow)
            fprintf(map->page, "<path class=\"flag\" d=\"M%d %.1fl9 -5v10z\"/>\n", SIDE + 2,
                    ((double)y + 0.5) * map->cell);
    }
}

/* The line after the last of those that are on the same host as `first`. */
static size_t end_of_host(const matrix *traffic, size_t first)
{
    const char *host = traffic->lines[first].host;
    size_t end = first + 1;
    for (; end < traffic->size; end++) {
        const char *next = traffic->lines[end].host;
        if (host && next ? strcmp(host, next) != 0 : host != next)
            break;
    }
    return end;
}

/* The names of a cluster's hosts differ at their ends, just before any domain. */
static const char *fit_host(report *all, const char *host, size_t room)
{
    size_t length = strlen(host) > room ? strcspn(host, ".") : strlen(host);
    size_t start = length > room ? length - room + 1 : 0;
    while ((host[start] & 0xc0) == 0x80)
        start++;
    return html_escape(
        all, report_format(all, "%s%.*s", start ? "…" : "", (int)(length - start), host + start));
}

/* Where ranks are dealt out to hosts in turn, boundaries would hide the cells. */
static void draw_hosts(const heat_map *map)
{
    size_t runs = 0;
    for (size_t first = 0; first < map->traffic.size; first = end_of_host(&map->traffic, first))
        runs++;
    for (size_t first = 0, end; first < map->traffic.size && runs <= MOST_HOST_RUNS; first = end) {
        end = end_of_host(&map->traffic, first);
        double start = (double)first * map->cell, width = (double)(end - first) * map->cell;
        if (first)
            fprintf(map->page, "<path class=\"boundary\" d=\"M0 %.1fH%dM%.1f -8V%d\"/>\n", start,
                    SIDE, start, SIDE);
        const char *host = map->traffic.lines[first].host;
        size_t room = (size_t)(width / CHARACTER);
        if (host && room >= 4)
            fprintf(map->page, "<text class=\"host\" x=\"%.1f\" y=\"-12\">%s</text>\n",
                    start + width / 2, fit_host(map->all, host, room));
    }
}

static void draw_axes(const heat_map *map, int margin, bool upright)
{
    size_t size = map->traffic.size, every = 1;
    while (size > MOST_TICKS && size > every * MOST_TICKS * 3 / 4)
        every *= 2;
    for (size_t i = 0; i < size; i += every) {
        double middle = ((double)i + 0.5) * map->cell;
        const char *tick = map->traffic.lines[i].tick;
        fprintf(map->page,
                "<path class=\"tick\" d=\"M0 %.1fh-4M%.1f %dv4\"/>"
                "<text class=\"end\" x=\"-8\" y=\"%.1f\">%s</text>"
                "<text%s transform=\"translate(%.1f %d)%s\">%s</text>\n",
                middle, middle, SIDE, middle, tick, upright ? "" : " class=\"end\"", middle,
                SIDE + (upright ? 16 : 8), upright ? "" : "rotate(-90)", tick);
    }
    fprintf(map->page,
            "<text class=\"axis\" transform=\"translate(%d %d)rotate(-90)\">sender</text>\n"
            "<text class=\"axis\" x=\"%d\" y=\"%d\">receiver</text>\n",
            10 - margin, SIDE / 2, SIDE / 2, SIDE + (upright ? 40 : margin - 10));
}

static void draw_legend(const heat_map *map, int top)
{
    int width = SIDE / SHADES - 8, left = (SIDE - SHADES * width) / 2;
    int colours = map->has_slow ? 2 * SHADES : SHADES;
    fprintf(map->page, "<g class=\"legend\" transform=\"translate(%d %d)\">\n", left, top);
    for (int colour = 0; colour < colours; colour++)
        fprintf(map->page, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"10\"/>\n",
                class_of(map, colour), colour % SHADES * width, colour / SHADES * 12, width);
    for (int shade = 0; shade <= SHADES; shade += 2)
        fprintf(map->page, "<text x=\"%d\" y=\"%d\">%s</text>\n", shade * width,
                colours / SHADES * 12 + 12, BYTES(ldexp(1, map->lowest + shade * map->step)));
    fputs("</g>\n", map->page);
}

static void write_hint(const heat_map *map)
{
    fputs(
        "<p class=\"hint\">Bytes so far, on a logarithmic scale. Point at a pair for its figures.",
        map->page);
    if (map->has_slow)
        fputs(" <b class=\"slower\">Orange</b> pairs are on a slower transport than they could be.",
              map->page);
    if (map->has_absent)
        fputs(" Grey rows are not in the report, and show what others received.", map->page);
    if (map->traffic.share > 1)
        fprintf(map->page, " Each row and column adds up %zu ranks.", map->traffic.share);
    fputs("</p>\n", map->page);
}

void html_draw_traffic(report *all, const report_job *job, FILE *page)
{
    heat_map map = {.all = all, .page = page, .traffic = matrix_make(all, job)};
    if (!fit_scale(&map)) {
        fputs("<p class=\"empty\">Nothing has been sent.</p>\n", page);
        return;
    }
    map.cell = (double)SIDE / (double)map.traffic.size;
    size_t longest = 0;
    for (size_t i = 0; i < map.traffic.size; i++) {
        size_t length = strlen(map.traffic.lines[i].tick);
        longest = length > longest ? length : longest;
    }
    bool upright = longest <= 3 || map.traffic.size <= 4;
    int margin = 36 + (int)longest * CHARACTER, legend = SIDE + (upright ? 60 : margin + 10);
    fprintf(page,
            "<svg class=\"map\" role=\"img\" aria-label=\"Bytes by sender and receiver\" "
            "viewBox=\"%d %d %d %d\">\n",
            -margin, -TOP, margin + SIDE + 12, TOP + legend + (map.has_slow ? 48 : 36));
    draw_cells(&map);
    if (map.traffic.size <= MOST_FIGURES)
        draw_figures(&map);
    flag_slow_rows(&map);
    draw_hosts(&map);
    draw_axes(&map, margin, upright);
    draw_legend(&map, legend);
    fputs("</svg>\n", page);
    write_hint(&map);
}
