#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static atomic_int threshold = UCS_LOG_LEVEL_WARN;

/* The file is opened for each line: lines are rare, and a forked child gets its own %p. */
static pthread_mutex_t pattern_lock = PTHREAD_MUTEX_INITIALIZER;
static char file_pattern[PATH_MAX];

/* For %t and %c. They are sampled once, so that all the lines of a process go to one file. */
static time_t start_time;
static int first_cpu;

static void note_start(void)
{
    start_time = time(NULL);
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        return;
    while (first_cpu < CPU_SETSIZE - 1 && !CPU_ISSET(first_cpu, &cpus))
        first_cpu++;
}

void fr_log_configure(ucs_log_level_t level, const char *file)
{
    atomic_store_explicit(&threshold, level, memory_order_relaxed);
    pthread_mutex_lock(&pattern_lock);
    snprintf(file_pattern, sizeof file_pattern, "%s", file + (strncmp(file, "file:", 5) ? 0 : 5));
    if (file[0] && !start_time)
        note_start();
    pthread_mutex_unlock(&pattern_lock);
}

bool fr_log_enabled(ucs_log_level_t level)
{
    return (int)level <= atomic_load_explicit(&threshold, memory_order_relaxed);
}

/* Writes what %LETTER stands for. False if it stands for nothing. */
static bool expand_field(char letter, const char *host, char field[NAME_MAX])
{
    struct passwd entry, *user = NULL;
    char strings[1024];
    struct tm date;
    switch (letter) {
    case 'p':
        return snprintf(field, NAME_MAX, "%d", (int)getpid()) >= 0;
    case 'h':
        return snprintf(field, NAME_MAX, "%s", host) >= 0;
    case 'c':
        return snprintf(field, NAME_MAX, "%02d", first_cpu) >= 0;
    case 'e':
        return snprintf(field, NAME_MAX, "%s", program_invocation_short_name) >= 0;
    case 'i':
        return snprintf(field, NAME_MAX, "%u", geteuid()) >= 0;
    case 'u':
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
        return snprintf(field, NAME_MAX, "%s", user ? user->pw_name : "") >= 0;
    case 't':
        return localtime_r(&start_time, &date) && strftime(field, NAME_MAX, "%F-%H-%M-%S", &date);
    default:
        return false;
    }
}

static void expand_pattern(char path[PATH_MAX], const char *host)
{
    size_t used = 0;
    pthread_mutex_lock(&pattern_lock);
    for (const char *at = file_pattern; *at && used < PATH_MAX - NAME_MAX; at++) {
        if (at[0] == '%' && expand_field(at[1], host, path + used)) {
            used += strlen(path + used);
            at++;
        } else {
            path[used++] = *at;
        }
    }
    pthread_mutex_unlock(&pattern_lock);
    path[used] = '\0';
}

/* A closed pipe must not kill the program: SIGPIPE is blocked, and consumed if this raised it. */
static void write_line(int fd, const char *line, size_t length)
{
    sigset_t pipe_signal, saved, pending;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &saved);
    sigpending(&pending);

    ssize_t written;
    while ((written = write(fd, line, length)) < 0 && errno == EINTR)
        continue;
    if (written < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static void emit(const char *host, const char *line, size_t length)
{
    char path[PATH_MAX];
    expand_pattern(path, host);

    int fd = strcmp(path, "stdout") == 0 ? STDOUT_FILENO : STDERR_FILENO;
    int file = -1;
    if (path[0] && strcmp(path, "stdout") != 0 && strcmp(path, "stderr") != 0)
        file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    write_line(file >= 0 ? file : fd, line, length);
    if (file >= 0)
        close(file);
}

static __attribute__((format(printf, 3, 0))) void
log_line(ucs_log_level_t level, const char *origin, const char *format, va_list args)
{
    static const char *const names[] = {"FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG"};
    int saved_errno = errno;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);

    char line[1024];
    size_t length =
        (size_t)snprintf(line, sizeof line, "[%s:%d] Ferrule %s: %s", host, (int)getpid(),
                         level <= UCS_LOG_LEVEL_DEBUG ? names[level] : "TRACE", origin);
    vsnprintf(line + length, sizeof line - length, format, args);
    length = strlen(line);
    line[length++] = '\n';

    emit(host, line, length);
    errno = saved_errno;
}

void fr_log(ucs_log_level_t level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (fr_log_enabled(level))
        log_line(level, "", format, args);
    va_end(args);
}

void fr_log_for_client(const char *file, unsigned line, ucs_log_level_t level,
                       const ucs_log_component_config_t *component, const char *format,
                       va_list values)
{
    char origin[NAME_MAX];
    snprintf(origin, sizeof origin, "%.*s %s:%u: ", (int)sizeof component->name,
             component ? component->name : "", basename(file), line);
    log_line(level, origin, format, values);
}
