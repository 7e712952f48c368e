/* A library that installs a signal handler of its own. */
#include <signal.h>

void take_signal(int number);

static void handle(int number)
{
    (void)number;
}

void take_signal(int number)
{
    signal(number, handle);
}
