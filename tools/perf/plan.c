#include "perf/plan.h"

#include "perf/fail.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_WORDS = 128,
    LARGEST_FILE = 1 << 20,
};

/* Blanks the characters that editors add and nobody sees: byte-order marks and no-break spaces. */
static void blank_invisibles(char *text)
{
    static const char *const invisibles[] = {"\xef\xbb\xbf", "\xc2\xa0"};
    for (size_t i = 0; i < sizeof invisibles / sizeof *invisibles; i++) {
        for (char *at = text; (at = strstr(at, invisibles[i]));)
            memset(at, ' ', strlen(invisibles[i]));
    }
}

/* Fills `text`, which is zeroed and holds LARGEST_FILE. */
static bool load(const char *path, char *text, perf_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return perf_refuse(error, "cannot open %s: %s", path, strerror(errno));
    size_t length = fread(text, 1, LARGEST_FILE, file);
    int problem = ferror(file) ? errno : 0;
    fclose(file);

    if (problem)
        return perf_refuse(error, "cannot read %s: %s", path, strerror(problem));
    if (length == LARGEST_FILE)
        return perf_refuse(error, "%s is not a text file of under 1 MiB", path);
    if (memchr(text, '\0', length))
        return perf_refuse(error, "%s is UTF-16 or not a text file; save it as UTF-8", path);
    blank_invisibles(text);
    return true;
}

/* Cuts off the next line, which ends in LF, CR LF or CR. */
static char *take_line(char **text)
{
    char *line = *text, *end = line + strcspn(line, "\r\n");
    *text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    *end = '\0';
    return line;
}

/* Splits in place at white space, up to a comment. A word in quotes may hold spaces. */
static bool split_words(char *line, char **words, int *count, perf_error *error)
{
    for (*count = 0; *(line += strspn(line, " \t")) && *line != '#';) {
        if (*count == MAX_WORDS)
            return perf_refuse(error, "more than %d words", MAX_WORDS);
        bool quoted = *line == '"' || *line == '\'';
        char *end = quoted ? strchr(line + 1, *line) : line + strcspn(line, " \t");
        if (!end)
            return perf_refuse(error, "a quote is not closed");
        words[(*count)++] = line + quoted;
        line = end + (*end != '\0');
        *end = '\0';
    }
    words[*count] = NULL;
    return true;
}

static perf_step *append_step(perf_step ***end, const perf_step *model, const char *name)
{
    perf_step *step = perf_allocate(1, sizeof *step);
    step->params = model->params;
    size_t depth = 0;
    for (; model->names[depth]; depth++)
        step->names[depth] = perf_duplicate(model->names[depth]);
    step->names[depth] = perf_duplicate(name);
    **end = step;
    *end = &step->next;
    return step;
}

/* In the innermost file a step is complete, and can be checked while its line is known. */
static bool read_line(char *line, const perf_step *outer, bool innermost, perf_step ***end,
                      perf_error *error)
{
    char *words[MAX_WORDS + 1];
    int count;
    if (!split_words(line, words, &count, error))
        return false;
    if (count == 0)
        return true;
    if (words[0][0] == '-')
        return perf_refuse(error, "a line starts with a name, not with '%s'", words[0]);
    perf_params *params = &append_step(end, outer, words[0])->params;
    return perf_options_parse_line(params, count, words, error) &&
           (!innermost || perf_params_settle(params, error));
}

static bool read_lines(const char *path, char *text, const perf_step *outer, bool innermost,
                       perf_step ***end, perf_error *error)
{
    for (unsigned number = 1; *text; number++) {
        perf_error cause;
        if (!read_line(take_line(&text), outer, innermost, end, &cause))
            return perf_refuse(error, "%s line %u: %s", path, number, cause.text);
    }
    return true;
}

/* Replaces each step of the plan with one for every line of the file. */
static bool multiply(perf_step **plan, const char *path, bool innermost, perf_error *error)
{
    char *text = perf_allocate(1, LARGEST_FILE);
    perf_step *product = NULL, **end = &product;
    bool valid = load(path, text, error);
    for (const perf_step *outer = *plan; valid && outer; outer = outer->next) {
        char *scratch = perf_duplicate(text);
        valid = read_lines(path, scratch, outer, innermost, &end, error);
        free(scratch);
    }
    free(text);
    perf_plan_release(*plan);
    *plan = product;
    return valid && (product || perf_refuse(error, "%s lists no tests", path));
}

bool perf_plan_make(const perf_options *options, perf_step **plan, perf_error *error)
{
    *plan = perf_allocate(1, sizeof **plan);
    (*plan)->params = options->params;

    size_t count = options->batch_count;
    bool valid = count > 0 || perf_params_settle(&(*plan)->params, error);
    for (size_t i = 0; valid && i < count; i++)
        valid = multiply(plan, options->batch_files[i], i + 1 == count, error);
    if (!valid)
        perf_plan_release(*plan);
    return valid;
}

void perf_plan_release(perf_step *plan)
{
    for (perf_step *next; plan; plan = next) {
        next = plan->next;
        for (char **name = plan->names; *name; name++)
            free(*name);
        free(plan);
    }
}
