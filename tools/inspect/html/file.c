/* Saving the page, so that its file holds either all of it or what it held before. */
#include "inspect/formats.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In `--html node1.json node2.json` the page's name was forgotten, and a report is at stake. */
static bool is_page(const char *path)
{
    const char *suffix = strrchr(path, '.');
    if (suffix && (strcasecmp(suffix, ".html") == 0 || strcasecmp(suffix, ".htm") == 0))
        return true;
    char start[sizeof "<!DOCTYPE html"] = "";
    FILE *file = fopen(path, "re");
    if (file) {
        start[fread(start, 1, sizeof start - 1, file)] = '\0';
        fclose(file);
    }
    return strcasecmp(start, "<!DOCTYPE html") == 0;
}

static bool write_and_close(report *all, FILE *file)
{
    if (!file)
        return false;
    html_write(all, file);
    bool written = !ferror(file);
    return fclose(file) == 0 && written;
}

static bool replace(report *all, const char *path, mode_t mode)
{
    /* A signal takes effect once the draft has been renamed or removed. */
    sigset_t every, before;
    sigfillset(&every);
    sigprocmask(SIG_BLOCK, &every, &before);
    signal(SIGXFSZ, SIG_IGN);

    int folder = (int)(basename(path) - path);
    char *draft = (char *)report_format(all, "%.*s.ferrule-XXXXXX", folder, path);
    int fd = mkstemp(draft);
    if (fd >= 0)
        fchmod(fd, mode); /* some file systems have no modes */
    bool saved = fd >= 0 && write_and_close(all, fdopen(fd, "w")) && rename(draft, path) == 0;
    int error = errno;
    if (fd >= 0 && !saved)
        unlink(draft);
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return saved;
}

static bool save(report *all, const char *path, const struct stat *old)
{
    if (!old) {
        mode_t mask = umask(0);
        umask(mask);
        return replace(all, path, 0666 & ~mask);
    }
    if (!S_ISREG(old->st_mode))
        return write_and_close(all, fopen(path, "we"));
    char target[PATH_MAX];
    return access(path, W_OK) == 0 && realpath(path, target) &&
           replace(all, target, old->st_mode & 0777);
}

bool html_goes_to_output(const char *path)
{
    struct stat file, output;
    return strcmp(path, "-") == 0 ||
           (stat(path, &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
            output.st_dev == file.st_dev && output.st_ino == file.st_ino);
}

bool html_save(report *all, const char *path)
{
    if (all->job_count && html_goes_to_output(path)) {
        html_write(all, stdout);
        return true;
    }
    struct stat old;
    bool exists = stat(path, &old) == 0;
    const char *why = NULL;
    if (!all->job_count)
        why = "there is no worker to show";
    else if (exists && S_ISREG(old.st_mode) && old.st_size && !is_page(path))
        why = "it exists, and is not a page";
    else if (!save(all, path, exists ? &old : NULL))
        why = strerror(errno);
    if (why)
        fprintf(stderr, "ferrule inspect: cannot write %s: %s\n", report_text(all, path, PATH_MAX),
                why);
    return !why;
}
