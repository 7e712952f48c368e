/*
 * A sweep as an SVG picture, with both axes logarithmic. It uses no plotting library or program,
 * since the command builds with libc alone and the wheel needs nothing installed beside it.
 */
#include "perf/sweep.h"

#include <inttypes.h>
#include <math.h>

enum {
    WIDTH = 720,
    HEIGHT = 400,
    LEFT = 70,
    RIGHT = WIDTH - 30,
    TOP = 50,
    BOTTOM = HEIGHT - 50,
    MOST_LABELS = 10,
};

typedef struct {
    const perf_curve *curve;
    int lowest, highest; /* powers of ten */
} axes;

void perf_format_size(uint64_t size, char text[16])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; size >= 1024 && size % 1024 == 0 && unit + 1 < sizeof units / sizeof *units; unit++)
        size /= 1024;
    snprintf(text, 16, "%" PRIu64 " %s", size, units[unit]);
}

static double value_at(const perf_curve *curve, size_t index, bool theirs)
{
    return theirs ? curve->points[index].theirs : curve->points[index].ours;
}

static axes fit(const perf_curve *curve)
{
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < curve->count; i++) {
        for (int theirs = 0; theirs <= curve->compared; theirs++) {
            least = fmin(least, value_at(curve, i, theirs));
            most = fmax(most, value_at(curve, i, theirs));
        }
    }
    return (axes){curve, (int)floor(log10(least)), (int)floor(log10(most)) + 1};
}

static double x_of(const axes *plot, size_t index)
{
    size_t steps = plot->curve->count - 1;
    return LEFT + (RIGHT - LEFT) * (steps ? (double)index / (double)steps : 0.5);
}

static double y_of(const axes *plot, double value)
{
    return BOTTOM - (BOTTOM - TOP) * (log10(value) - plot->lowest) / (plot->highest - plot->lowest);
}

static void draw_grid(const axes *plot, FILE *stream)
{
    for (int power = plot->lowest; power <= plot->highest; power++) {
        double value = pow(10, power), y = y_of(plot, value);
        fprintf(stream,
                "<path d='M%d %.1fH%d' stroke='#ddd'/>"
                "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n",
                LEFT, y, RIGHT, LEFT - 8, y + 4, value);
    }
    for (size_t i = 0; i < plot->curve->count; i += 1 + (plot->curve->count - 1) / MOST_LABELS) {
        char size[16];
        perf_format_size(plot->curve->points[i].size, size);
        fprintf(stream,
                "<path d='M%.1f %dV%d' stroke='#ddd'/>"
                "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
                x_of(plot, i), TOP, BOTTOM, x_of(plot, i), BOTTOM + 20, size);
    }
}

static void draw_line(const axes *plot, bool theirs, FILE *stream)
{
    const char *colour = theirs ? "#c8501e" : "#1e64c8";
    fprintf(stream, "<polyline fill='none' stroke='%s' stroke-width='2'%s points='", colour,
            theirs ? " stroke-dasharray='6 3'" : "");
    for (size_t i = 0; i < plot->curve->count; i++)
        fprintf(stream, "%.1f,%.1f ", x_of(plot, i), y_of(plot, value_at(plot->curve, i, theirs)));
    fprintf(stream, "'/>\n<text x='%d' y='%d' fill='%s' text-anchor='end'>%s</text>\n",
            RIGHT - (theirs ? 0 : 100), TOP - 20, colour, theirs ? "Other libucp" : "Ferrule");
}

void perf_plot(const perf_curve *curve, FILE *stream)
{
    axes plot = fit(curve);
    fprintf(stream,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='%d' font-size='16'>%s, in %s</text>\n",
            WIDTH, HEIGHT, LEFT, TOP - 20, curve->title, curve->unit);
    draw_grid(&plot, stream);
    for (int theirs = 0; theirs <= curve->compared; theirs++)
        draw_line(&plot, theirs, stream);
    fputs("</svg>\n", stream);
}
