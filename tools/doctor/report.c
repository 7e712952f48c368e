#include "report.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress.h"
#include "triage.h"

enum {
    OTHERS_SHOWN = 3,
    OPTIONAL_SHOWN = 5,
};

static const char *const severity_names[] = {"note", "warning", "error"};

static bool as_json, shows_all, coloured;
static json_t *trees, *unexamined;

/* Jansson takes only sound UTF-8. What is null here is null in the output. */
static json_t *string(const char *text)
{
    return text ? json_string(inert(text)) : json_null();
}

void report_begin(bool json, bool all)
{
    const char *terminal = getenv("TERM"), *plain = getenv("NO_COLOR");
    as_json = json;
    shows_all = all;
    coloured =
        isatty(STDOUT_FILENO) && !(plain && *plain) && !(terminal && strcmp(terminal, "dumb") == 0);
    trees = json_array();
    unexamined = json_array();
}

void report_unexamined(const char *name, const char *reason)
{
    progress_clear();
    fprintf(stderr, "ferrule doctor: cannot examine %s: %s\n", inert(name), inert(reason));
    json_array_append_new(unexamined,
                          json_pack("{so so}", "target", string(name), "reason", string(reason)));
}

/* JSON */

static json_t *strings(const list *texts)
{
    json_t *array = json_array();
    for_each (const char, text, *texts)
        json_array_append_new(array, string(text));
    return array;
}

static json_t *library_as_json(const char *name, const object *found, const object *asker)
{
    return json_pack("{so so so so}", "name", string(name), "path",
                     string(found ? found->file->shown : NULL), "found_through",
                     string(found ? describe_route(found) : NULL), "needed_by",
                     string(asker ? asker->file->shown : NULL));
}

static json_t *tree_as_json(const process *loaded)
{
    json_t *libraries = json_array();
    for (size_t i = loaded->first; i < loaded->objects.count; i++) {
        const object *one = loaded->objects.items[i];
        const char *name = one->names.count ? one->names.items[0] : one->path;
        if (one != loaded->root)
            json_array_append_new(libraries, library_as_json(name, one, one->loader));
        for_each (const need, wanted, one->needs) {
            if (!wanted->found)
                json_array_append_new(libraries, library_as_json(wanted->name, NULL, one));
        }
    }
    return json_pack("{so so}", "file", string(loaded->root->file->shown), "libraries", libraries);
}

static json_t *finding_as_json(const finding *one)
{
    return json_pack("{ss ss so so so so so so so so so}", "severity",
                     severity_names[one->severity], "kind", one->kind, "summary",
                     string(one->summary), "file", string(one->file), "why", string(one->why),
                     "consequence", string(one->consequence), "cure", string(one->cure), "chain",
                     strings(&one->chain), "also", strings(&one->others), "command",
                     string(one->command), "affects", strings(&one->affected));
}

static json_t *unavailable_as_json(void)
{
    json_t *array = json_array();
    for_each (const unavailable, part, *triage_unavailable())
        json_array_append_new(array,
                              json_pack("{so so so}", "file", string(part->file), "reason",
                                        string(part->reason), "command", string(part->command)));
    return array;
}

static void print_json(const list *findings, size_t files, const size_t counts[SEVERITIES])
{
    json_t *found = json_array();
    for_each (const finding, one, *findings)
        json_array_append_new(found, finding_as_json(one));
    json_t *report =
        json_pack("{sO so so sO si si si si}", "trees", trees, "findings", found, "unavailable",
                  unavailable_as_json(), "unexamined", unexamined, "files", (int)files, "errors",
                  (int)counts[ERROR], "warnings", (int)counts[WARNING], "notes", (int)counts[NOTE]);
    json_dumpf(report, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(report);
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
        json_array_append_new(trees, tree_as_json(loaded));
    } else {
        puts(paint("1", inert(loaded->root->file->shown)));
        print_branches(loaded, loaded->root, 1);
        putchar('\n');
    }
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

static const char *name_some(const list *names, size_t most)
{
    const char *text = NULL;
    for (size_t i = 0; i < names->count && i < most; i++)
        text = i ? phrase("%s, %s", text, (const char *)names->items[i]) : names->items[i];
    return names->count > most ? phrase("%s and %zu more", text, names->count - most) : text;
}

/* A library's name without ".so" and what follows it, or the name by which Python imports it. */
static const char *short_name(const char *path)
{
    const char *name = base_name(path), *site = strstr(path, "-packages/");
    const char *tag = strstr(name, ".cpython-");
    tag = tag ? tag : strstr(name, ".abi3.");
    const char *end = tag ? tag : strstr(name, ".so");
    if (tag && site)
        name = site + strlen("-packages/");
    char *shortened = (char *)phrase(
        "%.*s", (int)(end && end > name ? (size_t)(end - name) : strlen(name)), name);
    for (char *slash = shortened; (slash = strchr(slash, '/'));)
        *slash = '.';
    return shortened;
}

static void print_heading(const finding *one)
{
    static const char *const colours[] = {"1;36", "1;33", "1;31"};
    printf("%s: %s [%s]\n", paint(colours[one->severity], severity_names[one->severity]),
           paint("1", inert(one->summary)), one->kind);
}

static void print_for_maker(const finding *one)
{
    print_line("File:", one->file);
    const char *chain = NULL;
    for_each (const char, link, one->chain)
        chain = chain ? phrase("%s -> %s", chain, base_name(link)) : link;
    print_line("Chain:", one->chain.count > 1 ? chain : NULL);
    print_line("Why:", one->why);
    print_line("Effect:", one->consequence);
    print_line("Cure:", one->cure);
    list others = {0};
    for_each (const char, other, one->others)
        list_add(&others, from_common_folder(other, one->file));
    print_line("Also:", name_some(&others, OTHERS_SHOWN));
    list_free(&others);
}

/* A user cannot link the file again, and wants to know what is hit rather than where the flaw is.
 */
static void print_for_user(const finding *one)
{
    list names = {0};
    for_each (const char, root, one->affected)
        list_add_text(&names, short_name(root));
    print_line("Hits:", name_some(&names, OTHERS_SHOWN));
    list_free(&names);
    print_line("From:", phrase("%s %s", one->installed->name, one->installed->version));
    print_line("File:", one->file);
    print_line("Why:", one->why);
    print_line("Effect:", one->consequence);
    print_line("Cure:", one->command ? one->advice : one->cure);
}

/* Lesser findings that the same command cures take a line each, under the first. */
static void print_findings(const list *findings)
{
    list commands = {0};
    for_each (const finding, one, *findings) {
        bool gathers = one->command && !shows_all;
        if (one->is_folded || (gathers && !list_add_text(&commands, one->command)))
            continue;
        print_heading(one);
        (one->installed ? print_for_user : print_for_maker)(one);
        for_each (const finding, other, *findings) {
            if (gathers && other != one && !other->is_folded && other->command &&
                !strcmp(other->command, one->command))
                print_line("And:", phrase("%s [%s]", other->summary, other->kind));
        }
        print_line("Run:", one->command);
        putchar('\n');
    }
    list_free(&commands);
}

static void print_unavailable(optional_kind kind)
{
    static const char *const labels[] = {
        [OPTIONAL_PLUGIN] = "Optional plug-ins that cannot load here",
        [OPTIONAL_MODULE] = "Optional Python modules that cannot load here",
        [OPTIONAL_TOOL] = "Programs inside packages that do not start by themselves",
    };
    list names = {0};
    const char *command = NULL;
    for_each (const unavailable, part, *triage_unavailable()) {
        if (part->kind != kind)
            continue;
        list_add_text(&names, short_name(part->file));
        command = command ? command : part->command;
    }
    if (names.count)
        printf("%s: %s.\n", labels[kind], inert(name_some(&names, OPTIONAL_SHOWN)));
    print_line("Run:", command);
    list_free(&names);
}

static void print_each_unavailable(void)
{
    for_each (const unavailable, part, *triage_unavailable())
        printf("Optional, and cannot load: %s: %s\n", inert(part->file), inert(part->reason));
}

static const char *counted(size_t count, const char *noun)
{
    return phrase("%zu %s%s", count, noun, count == 1 ? "" : "s");
}

static void print_text(const list *findings, size_t files, const size_t counts[SEVERITIES])
{
    size_t folded = 0;
    for_each (const finding, one, *findings)
        folded += one->is_folded;
    if (files && folded == findings->count && !json_array_size(unexamined))
        puts(paint("1;32", "Nothing needs fixing."));
    print_findings(findings);
    for (optional_kind kind = 0; kind < OPTIONAL_KINDS && !shows_all; kind++)
        print_unavailable(kind);
    if (shows_all)
        print_each_unavailable();
    if (files || !json_array_size(unexamined))
        printf("Examined %s: %s, %s, %s%s.\n", counted(files, "file"),
               counted(counts[ERROR], "error"), counted(counts[WARNING], "warning"),
               counted(counts[NOTE], "note"), folded ? ", which --all shows" : "");
}

void report_end(size_t files, size_t counts[SEVERITIES])
{
    progress_clear();
    const list *findings = findings_all();
    for_each (const finding, one, *findings)
        counts[one->severity]++;
    (as_json ? print_json : print_text)(findings, files, counts);
}
