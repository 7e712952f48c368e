/* The parts of the page that html_write() makes. */
#ifndef FERRULE_TOOLS_INSPECT_HTML_HTML_H
#define FERRULE_TOOLS_INSPECT_HTML_HTML_H

#include "inspect/report.h"

#include <stdio.h>

/* Safe between tags and in a quoted attribute. Text from programs goes nowhere else in the page. */
const char *html_escape(report *all, const char *text);

/* The same, but ending in an ellipsis if it has more than `most` characters. */
const char *html_shorten(report *all, const char *text, size_t most);

void html_draw_traffic(report *all, const report_job *job, FILE *page);
void html_draw_waits(report *all, const report_job *job, FILE *page);

/* assets.c. They are the same in every page. */
extern const char html_style[], html_script[];

#endif
