/* The report as one page that needs nothing else: verdicts first, then each job in detail. */
#include "html.h"
#include "inspect/formats.h"
#include "inspect/totals.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    MOST_ROWS = 2048,
    FIRST_FINDINGS = 4, /* the rest are a click away */
};

const char *html_shorten(report *all, const char *text, size_t most)
{
    char *safe = report_allocate(all, strlen(text) + 1, sizeof "&#34;"), *end = safe;
    for (size_t characters = 0; *text; text++) {
        bool continues = (*text & 0xc0) == 0x80;
        if (!continues && characters++ == most) {
            memcpy(end, "…", sizeof "…");
            break;
        }
        if (strchr("<>&\"'", *text))
            end += sprintf(end, "&#%d;", *text);
        else
            *end++ = *text;
    }
    return safe;
}

const char *html_escape(report *all, const char *text)
{
    return html_shorten(all, text, SIZE_MAX);
}

static report_status worst_status(const report *all)
{
    report_status worst = STATUS_HEALTHY;
    for (size_t i = 0; i < all->job_count; i++) {
        if (all->jobs[i].status > worst)
            worst = all->jobs[i].status;
    }
    return worst;
}

static void write_head(const report *all, const char *nonce, FILE *page)
{
    fprintf(page,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "style-src 'nonce-%s'; script-src 'nonce-%s'; base-uri 'none'; form-action 'none'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<title>Ferrule: %s</title>\n<style nonce=\"%s\">\n%s</style>\n</head>\n",
            nonce, nonce, status_names[worst_status(all)], nonce, html_style);
}

static void write_findings(report *all, const report_job *job, FILE *page)
{
    if (!job->finding_count)
        fputs("<p>Nothing holds it up.</p>\n", page);
    for (size_t i = 0; i < job->finding_count; i++) {
        if (i == FIRST_FINDINGS)
            fprintf(page, "<details><summary>%zu more</summary>\n", job->finding_count - i);
        fprintf(page, "<p class=\"finding\">%s</p>\n", html_escape(all, job->findings[i].text));
    }
    if (job->finding_count > FIRST_FINDINGS)
        fputs("</details>\n", page);
}

static void write_verdict(report *all, size_t index, FILE *page)
{
    const report_job *job = &all->jobs[index];
    const char *status = status_names[job->status], *program = job->workers[0]->program;
    double bytes = 0, count = 0;
    unsigned transports = 0;
    for (size_t i = 0; i < job->worker_count; i++) {
        totals sum = totals_of_worker(job->workers[i]);
        bytes += sum.out_bytes;
        count += sum.out_count;
        transports |= sum.transports;
    }
    fprintf(page,
            "<section class=\"verdict %s\">\n<h2><span class=\"badge\">%s</span> "
            "Job <a href=\"#job%zu\">%s</a> <small>%s%s%zu worker%s",
            status, status, index, html_escape(all, job->name), html_escape(all, program),
            *program ? " · " : "", job->worker_count, PLURAL(job->worker_count, "s"));
    if (job->size > 0 && (size_t)job->size > job->worker_count)
        fprintf(page, " of %d ranks", job->size);
    if (count > 0)
        fprintf(page, " · %s sent over %s", BYTES(bytes), totals_transports(all, transports));
    fputs("</small></h2>\n", page);
    write_findings(all, job, page);
    fputs("</section>\n", page);
}

typedef struct {
    const report_wait *longest;
    size_t count;
} worker_waits;

static void write_worker(report *all, const report_worker *worker, worker_waits waits, FILE *page)
{
    totals sum = totals_of_worker(worker);
    fprintf(page,
            "<tr><th scope=\"row\">%s</th><td>%s</td><td>%s</td><td class=\"n\">%" PRIu32 "</td>"
            "<td class=\"%s\">%s</td><td class=\"n\">%s</td><td>%s</td>",
            html_escape(all, worker->label), html_escape(all, worker->host),
            html_escape(all, worker->program), worker->pid, totals_state(worker),
            totals_state(worker), SECONDS(worker->away_age),
            totals_transports(all, sum.transports));
    const char *figures[] = {COUNT(sum.out_count), BYTES(sum.out_bytes), COUNT(sum.in_count),
                             BYTES(sum.in_bytes),  COUNT(sum.pending),   COUNT(worker->unreceived)};
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        fprintf(page, "<td class=\"n\">%s</td>", figures[i]);
    fputs("<td>", page);
    if (waits.longest)
        fprintf(page, "%s: %s, %s", html_escape(all, waits.longest->to_label),
                html_escape(all, waits.longest->what), SECONDS(waits.longest->age));
    if (waits.count > 1)
        fprintf(page, " <small>and %zu more</small>", waits.count - 1);
    fputs("</td></tr>\n", page);
}

static void write_workers(report *all, const report_job *job, FILE *page)
{
    worker_waits *waits = report_allocate(all, job->worker_count, sizeof *waits);
    for (size_t i = 0; i < job->wait_count; i++) {
        const report_wait *wait = &job->waits[i];
        worker_waits *own = &waits[wait->from->index];
        if (!own->count++ || wait->age > own->longest->age)
            own->longest = wait;
    }
    fputs("<section class=\"card workers\">\n<h3>Workers</h3>\n"
          "<div class=\"scroll\" tabindex=\"0\"><table>\n<thead><tr><th>Worker</th><th>Host</th>"
          "<th>Program</th><th class=\"n\">Process</th><th>State</th>"
          "<th class=\"n\" title=\"Since it last made progress\">Away</th><th>Over</th>"
          "<th class=\"n\" colspan=\"2\">Sent</th><th class=\"n\" colspan=\"2\">Received</th>"
          "<th class=\"n\" title=\"Operations that are queued or outstanding\">Queue</th>"
          "<th class=\"n\" title=\"Messages that no receive has matched\">Unreceived</th>"
          "<th>Waits for</th></tr></thead>\n<tbody>\n",
          page);
    for (size_t i = 0; i < job->worker_count && i < MOST_ROWS; i++)
        write_worker(all, job->workers[i], waits[i], page);
    fputs("</tbody></table></div>\n", page);
    if (job->worker_count > MOST_ROWS)
        fprintf(page, "<p class=\"hint\">These are the first %d of %zu. --json has them all.</p>\n",
                MOST_ROWS, job->worker_count);
    fputs("</section>\n", page);
}

static void write_job(report *all, size_t index, FILE *page)
{
    const report_job *job = &all->jobs[index];
    fprintf(page, "<article id=\"job%zu\">\n", index);
    if (all->job_count > 1)
        fprintf(page, "<h2>Job %s</h2>\n", html_escape(all, job->name));
    fputs("<section class=\"card traffic\">\n<h3>Traffic</h3>\n", page);
    html_draw_traffic(all, job, page);
    fputs("</section>\n<section class=\"card waits\">\n<h3>Who waits for whom</h3>\n", page);
    html_draw_waits(all, job, page);
    fputs("</section>\n", page);
    write_workers(all, job, page);
    fputs("</article>\n", page);
}

void html_write(report *all, FILE *stream)
{
    /* Were a name ever to escape its quoting, it could not know this, and so could run nothing. */
    uint64_t random[2];
    if (getentropy(random, sizeof random) != 0) {
        perror("ferrule: cannot get random bytes");
        exit(2); /* 1 would say that a job is stuck */
    }
    const char *nonce = report_format(all, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);

    write_head(all, nonce, stream);
    fprintf(stream, "<body>\n<h1>ferrule inspect <small>%zu worker%s in %zu job%s</small></h1>\n",
            all->worker_count, PLURAL(all->worker_count, "s"), all->job_count,
            PLURAL(all->job_count, "s"));
    for (int status = STATUSES - 1; status >= 0; status--) {
        for (size_t i = 0; i < all->job_count; i++) {
            if ((int)all->jobs[i].status == status)
                write_verdict(all, i, stream);
        }
    }
    for (size_t i = 0; i < all->note_count; i++)
        fprintf(stream, "<p class=\"note\">%s</p>\n", html_escape(all, all->notes[i]));
    for (size_t i = 0; i < all->job_count; i++)
        write_job(all, i, stream);
    fprintf(stream,
            "<div id=\"tip\" hidden></div>\n<script nonce=\"%s\">\n%s</script>\n</body>\n</html>\n",
            nonce, html_script);
}
