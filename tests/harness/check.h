/*
 * Assertions for roles. cmocka's own jump back into the runner, which neither a forked process nor
 * a second thread can do; these end the process, and the runner hands the message to cmocka.
 */
#ifndef HARNESS_CHECK_H
#define HARNESS_CHECK_H

#include <stdbool.h>
#include <stdint.h>
#include <ucp/api/ucp.h>

/* Records how far the test's own code has come, for the report of a failure or a hang. */
#ifdef HARNESS_UNTRACED
#define trace() ((void)0)
#else
#define trace() trace_line(__FILE__, __LINE__)
#endif

#define fail_test(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define check(condition) (trace(), (condition) ? (void)0 : fail_test("%s is false", #condition))
#define check_equal(actual, expected) \
    (trace(), compare_numbers(__FILE__, __LINE__, #actual, actual, expected))
#define check_status(actual, expected) \
    (trace(), compare_statuses(__FILE__, __LINE__, #actual, actual, expected))
#define check_ok(actual) check_status(actual, UCS_OK)
#define check_text(actual, expected) \
    (trace(), compare_texts(__FILE__, __LINE__, actual, expected, true))
#define check_contains(text, part) (trace(), compare_texts(__FILE__, __LINE__, text, part, false))

/* Says which case of a loop is running, for the report of a failure or a hang. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

void trace_line(const char *file, int line);
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void compare_numbers(const char *file, int line, const char *what, uint64_t actual,
                     uint64_t expected);
void compare_statuses(const char *file, int line, const char *what, ucs_status_t actual,
                      ucs_status_t expected);
void compare_texts(const char *file, int line, const char *actual, const char *expected,
                   bool whole);

#endif
