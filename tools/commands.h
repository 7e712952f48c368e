/* The subcommands of `ferrule`. Each gets its own name as argv[0] and returns the exit status. */
#ifndef FERRULE_TOOLS_COMMANDS_H
#define FERRULE_TOOLS_COMMANDS_H

#include <stdbool.h>

/* The status for a command line that makes no sense. */
enum {
    EXIT_USAGE = 2
};

/* Reports a mistake in the command line of `subcommand`, and returns EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) int usage_error(const char *subcommand, const char *format,
                                                      ...);

/* The same, when getopt_long() has returned ':' or '?' for `word`. */
int option_error(const char *subcommand, int option, const char *word);

/* Takes "2", "0.5" and "2s", and nothing negative. */
bool parse_seconds(const char *word, double *seconds);

/* Reads the value of --patience. Returns zero, or what usage_error() does. */
int parse_patience(const char *subcommand, const char *word, double *seconds);

/* Since some fixed moment in the past. */
double monotonic_seconds(void);

/* Flushes the standard output, and returns the status to exit with. */
int finish_output(int status);

int doctor_main(int argc, char **argv);
int info_main(int argc, char **argv);
int inspect_main(int argc, char **argv);
int perf_main(int argc, char **argv);
int run_main(int argc, char **argv);
int top_main(int argc, char **argv);

/* Becomes the tool of UCX's that `ferrule run` hides under the name argv[0]. Returns if none. */
void run_hidden_tool(char **argv);

#endif
