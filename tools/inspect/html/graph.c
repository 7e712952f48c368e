/* The folded graph of waits, with its roots in the top row and arrows from those that wait. */
#include "fold.h"
#include "html.h"

#include <math.h>
#include <string.h>

enum {
    BOX_WIDTH = 156,
    BOX_HEIGHT = 48,
    PITCH_X = BOX_WIDTH + 28,
    PITCH_Y = BOX_HEIGHT + 76,
    LABEL_HEIGHT = 30,
    BOX_CHARACTERS = 18,
    LABEL_CHARACTERS = 28,
    ARROW = 9,
    MARGIN = 8,
    WIDE = 440, /* a wider graph scrolls in a narrow window, and does not shrink further */
};

typedef struct {
    double x, y;
} point;

typedef struct {
    point middle;
    double width, height;
} box;

typedef struct {
    point at[4]; /* a cubic Bézier curve */
} curve;

typedef struct {
    report *all;
    FILE *page;
    folded_graph graph;
    box *boxes; /* the nodes', and then the labels' as they are placed */
    size_t box_count;
    curve *curves;
    point least, most;
} drawing;

static void include(drawing *picture, box area)
{
    picture->least.x = fmin(picture->least.x, area.middle.x - area.width / 2);
    picture->least.y = fmin(picture->least.y, area.middle.y - area.height / 2);
    picture->most.x = fmax(picture->most.x, area.middle.x + area.width / 2);
    picture->most.y = fmax(picture->most.y, area.middle.y + area.height / 2);
}

static void add_box(drawing *picture, box area)
{
    picture->boxes[picture->box_count++] = area;
    include(picture, area);
}

static void place_nodes(drawing *picture)
{
    const fold_node *nodes = picture->graph.nodes;
    for (size_t first = 0, end = 0; first < picture->graph.node_count; first = end) {
        while (end < picture->graph.node_count && nodes[end].row == nodes[first].row)
            end++;
        for (size_t i = first; i < end; i++) {
            double column = (double)i - (double)(first + end - 1) / 2;
            point middle = {column * PITCH_X, (double)nodes[i].row * PITCH_Y};
            add_box(picture, (box){middle, BOX_WIDTH, BOX_HEIGHT});
        }
    }
}

/* On a side with no neighbour, if there is one; the top is where other edges leave. */
static curve loop(const drawing *picture, size_t node)
{
    point a = picture->boxes[node].middle;
    bool is_first = !node || picture->boxes[node - 1].middle.y != a.y;
    bool is_last =
        node + 1 == picture->graph.node_count || picture->boxes[node + 1].middle.y != a.y;
    if (is_first == is_last && (!is_last || a.y == 0)) {
        double y = a.y - BOX_HEIGHT / 2.0;
        return (curve){
            {{a.x - 14, y}, {a.x - 40, y - 52}, {a.x + 40, y - 56}, {a.x + 17, y - ARROW}}};
    }
    double out = is_last ? 1 : -1, x = a.x + out * BOX_WIDTH / 2;
    return (curve){{{x, a.y + 14},
                    {x + out * 38, a.y + 24},
                    {x + out * 40, a.y - 22},
                    {x + out * ARROW, a.y - 15}}};
}

/* The curve stops short of its box, to leave room for the arrow's head. */
static curve route(const drawing *picture, const fold_edge *edge)
{
    point a = picture->boxes[edge->from].middle, b = picture->boxes[edge->to].middle;
    double across = b.x - a.x, side = BOX_WIDTH / 2.0, top = BOX_HEIGHT / 2.0;
    if (edge->from == edge->to)
        return loop(picture, edge->from);
    if (a.y == b.y) {
        /* An arc to the left passes over those that go to the right. */
        double inset = across > 0 ? 50 : 34, y = a.y - top;
        double rise = (across > 0 ? 0 : 72) + 34 * fabs(across) / PITCH_X;
        double from = a.x + inset, to = b.x - inset;
        return (curve){{{from, y}, {from, y - rise}, {to, y - rise - ARROW}, {to, y - ARROW}}};
    }
    if (b.y > a.y) {
        double x = fmin(a.x, b.x) - side - 30 - (b.y - a.y) / 6;
        return (curve){{{a.x - side, a.y}, {x, a.y}, {x, b.y}, {b.x - side - ARROW, b.y}}};
    }
    double lean = across / PITCH_X * 20, middle = (a.y + b.y) / 2;
    a = (point){a.x + lean, a.y - top};
    b = (point){b.x - lean, b.y + top + ARROW};
    return (curve){{a, {a.x, middle}, {b.x, middle}, b}};
}

static point along(curve line, double t)
{
    for (int count = 3; count > 0; count--) {
        for (int i = 0; i < count; i++) {
            line.at[i].x += (line.at[i + 1].x - line.at[i].x) * t;
            line.at[i].y += (line.at[i + 1].y - line.at[i].y) * t;
        }
    }
    return line.at[0];
}

static double shared_area(box a, box b)
{
    double x = (a.width + b.width) / 2 - fabs(a.middle.x - b.middle.x);
    double y = (a.height + b.height) / 2 - fabs(a.middle.y - b.middle.y);
    return x > 0 && y > 0 ? fmin(x, fmin(a.width, b.width)) * fmin(y, fmin(a.height, b.height)) : 0;
}

/* How much a label would hide of the boxes, of other labels and of the edges. */
static double hidden_by(const drawing *picture, box label)
{
    double area = 0;
    for (size_t i = 0; i < picture->box_count; i++)
        area += 4 * shared_area(label, picture->boxes[i]);
    for (size_t i = 0; i < picture->graph.edge_count; i++) {
        for (int step = 0; step <= 20; step++)
            area += shared_area(label, (box){along(picture->curves[i], step / 20.0), 6, 6});
    }
    return area;
}

static const char *what_of(report *all, const fold_edge *edge)
{
    return report_format(all, "%s%s", edge->longest->what, edge->varies ? ", …" : "");
}

static const char *age_of(report *all, const fold_edge *edge)
{
    const char *age = report_format(all, "%s", SECONDS(edge->longest->age));
    if (edge->least_age < 0.9 * edge->longest->age)
        age = report_format(all, "up to %s", age);
    return edge->count > 1 ? report_format(all, "%s · %zu waits", age, edge->count) : age;
}

/* Beside a curve that runs up or down, and above one that runs across, where it hides least. */
static void place_label(drawing *picture, size_t index)
{
    static const double stops[] = {0.5, 0.35, 0.65, 0.2, 0.8};
    static const point shifts[] = {{0, -1}, {1, 0}, {-1, 0}, {1, -1}, {-1, -1}, {1, 1}, {-1, 1}};
    const fold_edge *edge = &picture->graph.edges[index];
    double characters = fmax((double)strlen(age_of(picture->all, edge)),
                             fmin((double)strlen(what_of(picture->all, edge)), LABEL_CHARACTERS));
    box best = {.width = characters * 6.4 + 6, .height = LABEL_HEIGHT};
    double least = INFINITY;
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++) {
        point on = along(picture->curves[index], stops[i]);
        point next = along(picture->curves[index], stops[i] + 0.01);
        bool level = fabs(next.x - on.x) > 2 * fabs(next.y - on.y);
        for (size_t j = !level; j < sizeof shifts / sizeof *shifts; j++) {
            box label = best;
            label.middle = (point){on.x + shifts[j].x * (best.width / 2 + 3),
                                   on.y + shifts[j].y * (best.height / 2 + 3)};
            /* The earlier places are the better, so they may hide a little more. */
            double hidden = hidden_by(picture, label) + 10 * (double)(i + 4 * (j > 2));
            if (hidden < least) {
                least = hidden;
                best = label;
            }
        }
    }
    add_box(picture, best);
}

static void draw_edge(const drawing *picture, size_t index)
{
    const fold_edge *edge = &picture->graph.edges[index];
    const point *at = picture->curves[index].at;
    double angle = atan2(at[3].y - at[2].y, at[3].x - at[2].x) * 180 / M_PI;
    fprintf(picture->page,
            "<g class=\"edge %s%s\"><path d=\"M%.1f %.1fC%.1f %.1f %.1f %.1f %.1f %.1f\"/>"
            "<polygon points=\"-1,-5 %d,0 -1,5\" transform=\"translate(%.1f %.1f)rotate(%.0f)\"/>"
            "</g>\n",
            edge->stuck ? "stuck" : "waiting", edge->in_cycle ? " cycle" : "", at[0].x, at[0].y,
            at[1].x, at[1].y, at[2].x, at[2].y, at[3].x, at[3].y, ARROW, at[3].x, at[3].y, angle);
}

static void draw_label(const drawing *picture, size_t index)
{
    report *all = picture->all;
    const fold_edge *edge = &picture->graph.edges[index];
    const report_wait *wait = edge->longest;
    point middle = picture->boxes[picture->graph.node_count + index].middle;
    fprintf(picture->page,
            "<g class=\"label\" transform=\"translate(%.1f %.1f)\">"
            "<title>%s%s has waited %s for %s: %s</title>"
            "<text y=\"-7\">%s</text><text class=\"minor\" y=\"8\">%s</text></g>\n",
            middle.x, middle.y, edge->count > 1 ? "The longest: " : "",
            html_escape(all, wait->from->label), SECONDS(wait->age),
            html_escape(all, wait->to_label), html_escape(all, wait->what),
            html_shorten(all, what_of(all, edge), LABEL_CHARACTERS), age_of(all, edge));
}

/* "ranks 1, 5, 12, …" is better than a number cut in two. */
static const char *fit_label(report *all, const char *label)
{
    const char *comma = strlen(label) > BOX_CHARACTERS ? memrchr(label, ',', BOX_CHARACTERS) : NULL;
    return html_shorten(all, label, comma ? (size_t)(comma - label) + 2 : BOX_CHARACTERS);
}

static void draw_node(const drawing *picture, size_t index)
{
    report *all = picture->all;
    const fold_node *node = &picture->graph.nodes[index];
    const char *part = node->part;
    if (node->members > 1)
        part = *part ? report_format(all, "%zu · %s", node->members, part)
                     : report_format(all, "%zu workers", node->members);
    point middle = picture->boxes[index].middle;
    fprintf(picture->page,
            "<g class=\"node %s%s%s\" transform=\"translate(%.1f %.1f)\"><title>%s</title>",
            node->stuck ? "stuck" : "waiting",
            node->is_cause   ? " cause"
            : node->in_cycle ? " cycle"
                             : "",
            node->is_absent ? " outside" : "", middle.x, middle.y, html_escape(all, node->label));
    for (int offset = node->members > 1 ? 4 : 0; offset >= 0; offset -= 4)
        fprintf(picture->page, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"8\"/>",
                offset - BOX_WIDTH / 2, offset - BOX_HEIGHT / 2, BOX_WIDTH, BOX_HEIGHT);
    fprintf(picture->page, "<text y=\"%d\">%s</text><text class=\"minor\" y=\"10\">%s</text></g>\n",
            *part ? -8 : 0, fit_label(all, node->label), part);
}

static void lay_out(drawing *picture)
{
    size_t nodes = picture->graph.node_count, edges = picture->graph.edge_count;
    picture->boxes = report_allocate(picture->all, nodes + edges, sizeof(box));
    picture->curves = report_allocate(picture->all, edges, sizeof(curve));
    place_nodes(picture);
    for (size_t i = 0; i < edges; i++) {
        picture->curves[i] = route(picture, &picture->graph.edges[i]);
        include(picture, (box){along(picture->curves[i], 0.5), MARGIN, MARGIN});
    }
    for (size_t i = 0; i < edges; i++)
        place_label(picture, i);
}

void html_draw_waits(report *all, const report_job *job, FILE *page)
{
    if (!job->wait_count) {
        fputs("<p class=\"empty\">Nobody has waited long.</p>\n", page);
        return;
    }
    drawing picture = {.all = all, .page = page, .graph = fold_waits(all, job)};
    lay_out(&picture);
    double width = picture.most.x - picture.least.x + 2 * MARGIN;
    fprintf(page,
            "<div class=\"scroll\"><svg class=\"graph%s\" role=\"img\" "
            "aria-label=\"Who waits for whom\" width=\"%.0f\" viewBox=\"%.0f %.0f %.0f %.0f\">\n",
            width > WIDE ? " wide" : "", width, picture.least.x - MARGIN, picture.least.y - MARGIN,
            width, picture.most.y - picture.least.y + 2 * MARGIN);
    for (size_t i = 0; i < picture.graph.node_count; i++)
        draw_node(&picture, i);
    for (size_t i = 0; i < picture.graph.edge_count; i++)
        draw_edge(&picture, i);
    for (size_t i = 0; i < picture.graph.edge_count; i++)
        draw_label(&picture, i);
    fputs(
        "</svg></div>\n<p class=\"hint\">An arrow points at whoever is awaited, so the cause is at "
        "the top. A dashed one may yet end by itself. Ranks that wait alike share a box.</p>\n",
        page);
}
