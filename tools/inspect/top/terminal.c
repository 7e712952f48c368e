#include "terminal.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The alternate screen, with no cursor, and with no wrapping should a line prove too wide. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"

enum {
    OUTSIDE_ESCAPE,
    AFTER_ESCAPE,
    INSIDE_ESCAPE,
};

/* A terminal that is not the controlling one has no job control. */
static bool is_foreground(void)
{
    pid_t group = tcgetpgrp(STDOUT_FILENO);
    return group < 0 || group == getpgrp();
}

static void take(terminal *screen)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    screen->rows = size.ws_row ? size.ws_row : 24;
    screen->columns = size.ws_col ? size.ws_col : 80;
    if (screen->held || !is_foreground())
        return;

    /* Ctrl-S would block the output, and with it the answer to any signal. */
    struct termios keys = screen->original;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_iflag &= ~(tcflag_t)IXON;
    keys.c_cc[VMIN] = 1;
    keys.c_cc[VTIME] = 0;
    tcsetattr(STDOUT_FILENO, TCSANOW, &keys);
    fputs(ENTER, stdout);
    screen->held = true;
}

static void give_back(terminal *screen)
{
    if (!screen->held)
        return;
    fputs(LEAVE, stdout);
    fflush(stdout);
    tcsetattr(STDOUT_FILENO, TCSANOW, &screen->original);
    screen->held = false;
}

bool terminal_open(terminal *screen)
{
    *screen = (terminal){.keys = isatty(STDIN_FILENO) ? STDIN_FILENO : -1};
    const char *kind = getenv("TERM");
    if (!kind || !*kind || strcmp(kind, "dumb") == 0 ||
        tcgetattr(STDOUT_FILENO, &screen->original) != 0 || !is_foreground())
        return false;

    /* With SIGTTOU blocked, the terminal can be restored after a parent has stopped or died. */
    static const int wanted[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                 SIGTSTP, SIGTTOU, SIGCONT, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        sigaddset(&set, wanted[i]);
    screen->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (screen->signals < 0)
        return false;
    sigprocmask(SIG_BLOCK, &set, NULL);

    /* A frame that leaves in one write does not flicker. */
    static char buffer[1 << 16];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    take(screen);
    return true;
}

void terminal_close(terminal *screen)
{
    give_back(screen);
    close(screen->signals);
}

static void obey_signal(terminal *screen, int number)
{
    if (number == SIGCONT)
        screen->held = false; /* after SIGSTOP, the shell will have put its own modes back */
    if (number == SIGCONT || number == SIGWINCH)
        return;

    give_back(screen);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static int special_key(int code)
{
    static const struct {
        char code;
        int key;
    } keys[] = {{'A', KEY_UP},      {'B', KEY_DOWN},     {'C', KEY_RIGHT}, {'D', KEY_LEFT},
                {'H', KEY_HOME},    {'1', KEY_HOME},     {'F', KEY_END},   {'4', KEY_END},
                {'5', KEY_PAGE_UP}, {'6', KEY_PAGE_DOWN}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (keys[i].code == code)
            return keys[i].key;
    }
    return EVENT_NONE;
}

/* Keys such as the arrows send ESC, then [ or O, perhaps some digits, and a final character. */
static int decode_key(terminal *screen, unsigned char byte)
{
    int state = screen->escape;
    screen->escape = OUTSIDE_ESCAPE;
    if (byte == '\033') {
        screen->escape = AFTER_ESCAPE;
        screen->digit = 0;
    } else if (state == AFTER_ESCAPE && (byte == '[' || byte == 'O')) {
        screen->escape = INSIDE_ESCAPE;
    } else if (state != INSIDE_ESCAPE) {
        return byte;
    } else if (byte < '@') {
        screen->escape = INSIDE_ESCAPE;
        if (!screen->digit)
            screen->digit = (char)byte;
    } else {
        return special_key(byte == '~' ? screen->digit : byte);
    }
    return EVENT_NONE;
}

int terminal_wait(terminal *screen, double seconds)
{
    struct pollfd sources[] = {
        {.fd = screen->signals, .events = POLLIN},
        {.fd = STDOUT_FILENO},
        {.fd = screen->held && is_foreground() ? screen->keys : -1, .events = POLLIN},
    };
    fflush(stdout);

    /* A shell may bring a running job to the foreground without any signal. */
    poll(sources, 3, (int)ceil(1000 * fmax(screen->held ? seconds : fmin(seconds, 0.2), 0)));

    int event = EVENT_NONE;
    if (sources[0].revents) {
        struct signalfd_siginfo caught;
        while (read(screen->signals, &caught, sizeof caught) == sizeof caught)
            obey_signal(screen, (int)caught.ssi_signo);
    } else if (sources[1].revents || ferror(stdout)) {
        return EVENT_HANGUP;
    } else if (sources[2].revents) {
        unsigned char byte;
        if (read(screen->keys, &byte, 1) == 1)
            event = decode_key(screen, byte);
        else
            screen->keys = -1;
    }
    take(screen);
    return event;
}
