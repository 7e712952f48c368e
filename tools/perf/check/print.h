/* The text of a check's report: printable ASCII in at most 100 columns, whatever it is given. */
#ifndef FERRULE_PERF_CHECK_PRINT_H
#define FERRULE_PERF_CHECK_PRINT_H

/* Prints one line, folded if need be. Its continuations are indented by `indent`. */
__attribute__((format(printf, 2, 3))) void check_print(int indent, const char *format, ...);

/* Prints the last `most` lines of a job's output, each after `label`. */
void check_print_output(const char *label, const char *output, unsigned most);

#endif
