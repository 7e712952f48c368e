/* cmocka, and a way to read what libucs has logged. */
#ifndef COMPANIONS_SUPPORT_H
#define COMPANIONS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/*
 * A test that runs in a new, empty working folder, with no settings in the environment, and fails
 * if it leaves anything in the log unread.
 */
#define LOGGED_TEST(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)
int enter_folder(void **state);
int leave_folder(void **state);

/* Checks that the log is `count` lines that each contain `text`, and empties it. */
void expect_log(int count, const char *text);

#endif
