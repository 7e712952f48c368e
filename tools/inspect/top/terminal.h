/* The whole terminal on the standard output, for as long as the command is in the foreground. */
#ifndef FERRULE_TOOLS_INSPECT_TOP_TERMINAL_H
#define FERRULE_TOOLS_INSPECT_TOP_TERMINAL_H

#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

/* What terminal_wait() returns, besides the character of a plain key. */
enum {
    EVENT_NONE = 256, /* but the screen may need to be drawn again */
    EVENT_HANGUP,
    KEY_UP,
    KEY_DOWN,
    KEY_RIGHT,
    KEY_LEFT,
    KEY_HOME,
    KEY_END,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
};

typedef struct {
    bool held; /* the screen may be drawn on */
    int rows, columns;

    /* The rest is terminal.c's own. */
    struct termios original;
    int signals, keys;
    int escape; /* how far into an escape sequence the keys have got */
    char digit; /* the first in that sequence */
} terminal;

/* False if the output is no terminal, is a dumb one, or is another job's at present. */
bool terminal_open(terminal *screen);
void terminal_close(terminal *screen);

/* A signal that stops or ends the process does so in here, once the terminal is as it was found. */
int terminal_wait(terminal *screen, double seconds);

#endif
