#include "base/settings/sources.h"

#include "base/settings/machine.h"
#include "base/settings/names.h"
#include "base/settings/table.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum {
    LARGEST_FILE = 1 << 20
};

typedef struct {
    fr_assignment_visitor visit;
    void *arg;
} reader;

static void report(const reader *to, const char *origin, const char *problem)
{
    to->visit(&(fr_assignment){.origin = origin, .problem = problem}, to->arg);
}

/* A comment starts a line or follows white space, outside quotes. */
static fr_text strip_comment(fr_text line)
{
    char quote = 0, previous = ' ';
    for (size_t i = 0; i < line.length; previous = line.at[i++]) {
        char c = line.at[i];
        bool after_space = previous == ' ' || previous == '\t';
        if (c == quote)
            quote = 0;
        else if (!quote && (c == '"' || c == '\'') && (after_space || previous == '='))
            quote = c;
        else if (!quote && (c == '#' || c == ';') && after_space)
            line.length = i;
    }
    return fr_text_trim(line);
}

/* `applies` says whether the conditions of the current section hold on this machine. */
static void read_line(const reader *to, fr_text line, const char *origin, bool *applies)
{
    if (line.at[0] == '[') {
        *applies = true;
        return;
    }
    fr_text_skip(&line, "export ");

    fr_text name, value;
    bool assigns = fr_text_split(line, '=', &name, &value);
    if (!assigns || memchr(name.at, ':', name.length))
        assigns = fr_text_split(line, ':', &name, &value);

    bool matches;
    if (!assigns || name.length == 0) {
        report(to, origin, "expected NAME=value, a [section] or a comment");
    } else if (fr_machine_test(name, fr_text_unquote(value), &matches)) {
        *applies &= matches;
        if (fr_text_has_curly_quotes(value))
            report(to, origin, FR_CURLY_QUOTES);
    } else if (*applies) {
        to->visit(&(fr_assignment){fr_text_unquote(name), value, origin, NULL}, to->arg);
    }
}

/* Lines end in LF, CR LF or CR. `text` runs to the end of a C string. */
static fr_text take_line(fr_text *text)
{
    fr_text line = {text->at, strcspn(text->at, "\r\n")};
    *text = (fr_text){text->at + line.length, text->length - line.length};
    fr_text_skip(text, "\r");
    fr_text_skip(text, "\n");
    return line;
}

static void read_lines(const reader *to, fr_text text, const char *path)
{
    bool applies = true;
    for (unsigned number = 1; text.length > 0; number++) {
        /* Files that were joined together have byte-order marks in the middle. */
        fr_text_skip(&text, "\xef\xbb\xbf");
        fr_text line = strip_comment(take_line(&text));
        if (line.length == 0)
            continue;
        char origin[PATH_MAX + 32];
        snprintf(origin, sizeof origin, "%s line %u", path, number);
        read_line(to, line, origin, &applies);
    }
}

/* Reads a C string into `bytes`, which holds LARGEST_FILE. Returns null or what went wrong. */
static const char *load(int fd, char *bytes, size_t *length)
{
    for (*length = 0; *length < LARGEST_FILE;) {
        ssize_t count = read(fd, bytes + *length, LARGEST_FILE - *length);
        if (count > 0) {
            *length += (size_t)count;
        } else if (count == 0) {
            bytes[*length] = '\0';
            return strlen(bytes) < *length ? "it is UTF-16 or not a text file; save it as UTF-8"
                                           : NULL;
        } else if (errno != EINTR) {
            return strerror(errno);
        }
    }
    return "it is larger than 1 MiB";
}

static void read_file(const reader *to, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        /* A file that cannot be seen, as in another user's home, is as good as absent. */
        int error = errno;
        if (error != ENOENT && access(path, F_OK) == 0)
            report(to, path, strerror(error));
        return;
    }

    size_t length = 0;
    char *bytes = malloc(LARGEST_FILE);
    const char *problem = bytes ? load(fd, bytes, &length) : "out of memory";
    close(fd);
    if (problem)
        report(to, path, problem);
    else
        read_lines(to, (fr_text){bytes, length}, path);
    free(bytes);
}

static void read_folder(const reader *to, const char *folder)
{
    char path[PATH_MAX];
    if (folder && folder[0] && snprintf(path, sizeof path, "%s/ucx.conf", folder) < PATH_MAX)
        read_file(to, path);
}

/* The library is in PREFIX/lib/ferrule, and the installation's file in PREFIX/etc/ucx. */
static bool read_beside(const reader *to, const char *library)
{
    const char *slash = strrchr(library, '/');
    char path[PATH_MAX];
    if (!slash ||
        snprintf(path, sizeof path, "%.*s/../../etc/ucx/ucx.conf", (int)(slash - library),
                 library) >= PATH_MAX ||
        access(path, F_OK) != 0)
        return false;
    read_file(to, path);
    return true;
}

/* The library may have been loaded through a link, as from the folder for an MPI's --with-ucx. */
static void read_installation_folder(const reader *to)
{
    Dl_info library;
    char target[PATH_MAX];
    if (dladdr(fr_setting_table, &library) && !read_beside(to, library.dli_fname) &&
        realpath(library.dli_fname, target))
        read_beside(to, target);
}

/*
 * Visits the variables named PREFIX_SETTING, or just SETTING if `prefix` is null: those that start
 * with a capital, or else the rest. The rest count only if they name a setting, so get no warning.
 */
static void read_environment(const reader *to, const char *prefix, bool capitals)
{
    for (char **variable = environ; variable && *variable; variable++) {
        fr_text text = {*variable, strcspn(*variable, "=")}, name = text;
        if (prefix && !(fr_text_skip(&name, prefix) && fr_text_skip(&name, "_")))
            continue;
        if (fr_name_key(name).length == name.length || !text.at[text.length])
            continue;
        bool is_capital = name.at[0] == 'U' || name.at[0] == 'F';
        if (is_capital != capitals || !(capitals || fr_setting_find(name)))
            continue;
        fr_text value = fr_text_of(text.at + text.length + 1);
        to->visit(&(fr_assignment){name, value, "the environment", NULL}, to->arg);
    }
}

void fr_sources_visit(const char *prefix, const char *filename, fr_assignment_visitor visit,
                      void *arg)
{
    const reader to = {visit, arg};

    /* Whoever starts a set-user-id program must not choose, say, the file that it logs to. */
    bool trust_user = getauxval(AT_SECURE) == 0;

    read_folder(&to, "/etc/ucx");
    read_installation_folder(&to);
    if (trust_user) {
        read_folder(&to, getenv("HOME"));
        read_folder(&to, getenv("UCX_CONFIG_DIR"));
        read_folder(&to, ".");
    }
    if (filename && filename[0])
        read_file(&to, filename);
    if (!trust_user)
        return;

    read_environment(&to, NULL, false);
    read_environment(&to, NULL, true);
    if (prefix && prefix[0]) {
        read_environment(&to, prefix, false);
        read_environment(&to, prefix, true);
    }
}
