#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress.h"

enum {
    OTHERS_SHOWN = 3
};

static const char *const severity_names[] = {"note", "warning", "error"};

static bool as_json, coloured, has_trees;
static list unexamined; /* targets and reasons, by turns */

void report_begin(bool json)
{
    const char *terminal = getenv("TERM"), *plain = getenv("NO_COLOR");
    as_json = json;
    coloured =
        isatty(STDOUT_FILENO) && !(plain && *plain) && !(terminal && strcmp(terminal, "dumb") == 0);
    if (json)
        fputs("{\n  \"trees\": [", stdout);
}

void report_unexamined(const char *target, const char *reason)
{
    progress_clear();
    fprintf(stderr, "ferrule doctor: cannot examine %s: %s\n", inert(target), inert(reason));
    list_add(&unexamined, target);
    list_add(&unexamined, phrase("%s", reason));
}

/* JSON */

static void print_string(const char *text)
{
    if (!text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    for (text = inert(text); *text; text++) {
        if (*text == '"' || *text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('"');
}

static void print_member(const char *before, const char *name, const char *value)
{
    printf("%s\"%s\": ", before, name);
    print_string(value);
}

static void print_strings(const char *name, const list *strings)
{
    printf(",\n     \"%s\": [", name);
    for (size_t i = 0; i < strings->count; i++) {
        fputs(i ? ", " : "", stdout);
        print_string(strings->items[i]);
    }
    putchar(']');
}

static void print_json_library(const char **before, const char *name, const object *found,
                               const object *asker)
{
    print_member(*before, "name", name);
    print_member(", ", "path", found ? found->file->shown : NULL);
    print_member(", ", "found_through", found ? describe_route(found) : NULL);
    print_member(", ", "needed_by", asker ? asker->file->shown : NULL);
    putchar('}');
    *before = ",\n      {";
}

static void print_json_tree(const process *loaded)
{
    print_member(has_trees ? ",\n    {" : "\n    {", "file", loaded->root->file->shown);
    fputs(", \"libraries\": [", stdout);
    const char *before = "\n      {";
    for (size_t i = loaded->first; i < loaded->objects.count; i++) {
        const object *one = loaded->objects.items[i];
        if (one != loaded->root)
            print_json_library(&before, one->names.count ? one->names.items[0] : one->path, one,
                               one->loader);
        for_each (const need, wanted, one->needs) {
            if (!wanted->found)
                print_json_library(&before, wanted->name, NULL, one);
        }
    }
    fputs("]}", stdout);
}

static void print_json(const list *findings, size_t files, const size_t counts[SEVERITIES])
{
    fputs("],\n  \"findings\": [", stdout);
    for (size_t i = 0; i < findings->count; i++) {
        const finding *one = findings->items[i];
        print_member(i ? ",\n    {" : "\n    {", "severity", severity_names[one->severity]);
        const char *const members[][2] = {
            {"kind", one->kind}, {"summary", one->summary},         {"file", one->file},
            {"why", one->why},   {"consequence", one->consequence}, {"cure", one->cure}};
        for (size_t m = 0; m < LENGTH(members); m++)
            print_member(",\n     ", members[m][0], members[m][1]);
        print_strings("chain", &one->chain);
        print_strings("also", &one->others);
        putchar('}');
    }
    fputs("],\n  \"unexamined\": [", stdout);
    for (size_t i = 0; i < unexamined.count; i += 2) {
        print_member(i ? ", {" : "{", "target", unexamined.items[i]);
        print_member(", ", "reason", unexamined.items[i + 1]);
        putchar('}');
    }
    printf("],\n  \"files\": %zu, \"errors\": %zu, \"warnings\": %zu, \"notes\": %zu\n}\n", files,
           counts[ERROR], counts[WARNING], counts[NOTE]);
}

/* Text */

static const char *paint(const char *colour, const char *text)
{
    return coloured ? phrase("\033[%sm%s\033[0m", colour, text) : text;
}

static void print_branches(const process *loaded, const object *from, // NOLINT(misc-no-recursion)
                           int depth)
{
    for_each (const object, one, loaded->objects) {
        if (one->loader != from &&
            !(depth == 1 && !one->loader && one != from && loaded->is_running))
            continue;
        printf("%*s%s => %s  %s\n", 2 * depth, "",
               inert(base_name(one->names.count ? one->names.items[0] : one->path)),
               inert(one->file->shown), paint("2", phrase("(%s)", inert(describe_route(one)))));
        print_branches(loaded, one, depth + 1);
    }
    for_each (const need, wanted, from->needs) {
        if (!wanted->found)
            printf("%*s%s => %s\n", 2 * depth, "", inert(wanted->name), paint("31", "not found"));
    }
}

void report_tree(const process *loaded)
{
    progress_clear();
    if (as_json) {
        print_json_tree(loaded);
    } else {
        puts(paint("1", inert(loaded->root->file->shown)));
        print_branches(loaded, loaded->root, 1);
        putchar('\n');
    }
    has_trees = true;
}

static void print_line(const char *label, const char *text)
{
    if (text)
        printf("  %-7s %s\n", label, inert(text));
}

/* The path, without the folders that it shares with another. */
static const char *from_common_folder(const char *path, const char *other)
{
    const char *rest = path;
    for (size_t i = 0; path[i] && path[i] == other[i]; i++)
        rest = path[i] == '/' && i ? path + i + 1 : rest;
    return rest;
}

static void print_finding(const finding *one)
{
    static const char *const colours[] = {"1;36", "1;33", "1;31"};
    printf("%s: %s [%s]\n", paint(colours[one->severity], severity_names[one->severity]),
           paint("1", inert(one->summary)), one->kind);
    print_line("File:", one->file);
    const char *chain = NULL, *others = NULL;
    for_each (const char, link, one->chain)
        chain = chain ? phrase("%s -> %s", chain, base_name(link)) : link;
    print_line("Chain:", one->chain.count > 1 ? chain : NULL);
    print_line("Why:", one->why);
    print_line("Effect:", one->consequence);
    print_line("Cure:", one->cure);
    for (size_t i = 0; i < one->others.count && i < OTHERS_SHOWN; i++)
        others = phrase("%s%s%s", i ? others : "", i ? ", " : "",
                        from_common_folder(one->others.items[i], one->file));
    if (one->others.count > OTHERS_SHOWN)
        others = phrase("%s and %zu more", others, one->others.count - OTHERS_SHOWN);
    print_line("Also:", others);
    putchar('\n');
}

static const char *counted(size_t count, const char *noun)
{
    return phrase("%zu %s%s", count, noun, count == 1 ? "" : "s");
}

void report_end(size_t files, size_t counts[SEVERITIES])
{
    progress_clear();
    const list *findings = findings_all();
    for_each (const finding, one, *findings) {
        counts[one->severity]++;
        if (!as_json)
            print_finding(one);
    }
    if (as_json)
        print_json(findings, files, counts);
    else if (files || !unexamined.count)
        printf("Examined %s: %s, %s, %s.\n", counted(files, "file"),
               counted(counts[ERROR], "error"), counted(counts[WARNING], "warning"),
               counted(counts[NOTE], "note"));
}
