/* MPICH's launcher has no agent, and its options can replace LD_PRELOAD or hold it back. */
#include "run.h"
#include "text.h"

#include <ferrule/board.h>
#include <stdlib.h>
#include <string.h>

/* Whether `word` is -envSUFFIX or -genvSUFFIX, with any number of dashes. */
static bool is_export_option(const char *word, const char *suffix)
{
    const char *name = word + strspn(word, "-");
    name += *name == 'g';
    return text_starts_with(name, "env") && strcmp(name + strlen("env"), suffix) == 0;
}

/* Amends the option at `word`, which has at least one word after it. */
static void amend_export(const substitution *plan, char **word)
{
    bool sets_variable = is_export_option(word[0], "");
    const char *ours =
        getenv(FERRULE_BOARD_COLLECTOR) ? "LD_PRELOAD," FERRULE_BOARD_COLLECTOR : "LD_PRELOAD";

    if (sets_variable && strcmp(word[1], "LD_PRELOAD") == 0 && word[2]) {
        word[2] = preload_list(plan, word[2]);
    } else if (sets_variable && text_starts_with(word[1], "LD_PRELOAD=")) {
        char *list = preload_list(plan, word[1] + strlen("LD_PRELOAD="));
        word[1] = text_format("LD_PRELOAD=%s", list);
        free(list);
    } else if (is_export_option(word[0], "list")) {
        word[1] = text_format("%s,%s", word[1], ours);
    } else if (is_export_option(word[0], "none")) {
        int stem = (int)(strlen(word[0]) - strlen("none"));
        word[0] = text_format("%.*slist=%s", stem, word[0], ours);
    }
}

/* The word after any other option is taken for its value unless it is a program. */
static bool may_take_a_programs_name(const char *option)
{
    static const char *const names[] = {"launcher", "launcher-exec", "bootstrap", "bootstrap-exec",
                                        "rmk",      "host",          "hosts",     "f",
                                        "hostfile", "machinefile",   "configfile"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(option + strspn(option, "-"), names[i]) == 0)
            return true;
    }
    return false;
}

/* How many of the words after the option at `word` belong to it. */
static int count_values(char **word)
{
    if (is_export_option(word[0], ""))
        return strchr(word[1], '=') || !word[2] ? 1 : 2;
    if (is_export_option(word[0], "list") || may_take_a_programs_name(word[0]))
        return 1;
    if (is_export_option(word[0], "none") || strchr(word[0], '=') || word[1][0] == '-')
        return 0;
    char *program = path_find(word[1], getenv("PATH"));
    int count = program ? 0 : 1;
    free(program);
    return count;
}

void hydra_prepare_command(const substitution *plan, char **command)
{
    const char *program = basename(command[0]);
    if (!text_starts_with(program, "mpiexec") && !text_starts_with(program, "mpirun"))
        return;

    /* From a program's name to the next colon, the words are that program's own. */
    bool in_options = true;
    for (char **word = command + 1; word[0] && word[1]; word++) {
        if (!in_options || word[0][0] != '-') {
            in_options = strcmp(word[0], ":") == 0;
            continue;
        }
        int values = count_values(word);
        amend_export(plan, word);
        word += values;
    }
}
