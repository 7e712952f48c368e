/*
 * The loader maps a program's own libraries before any preloaded code can run. If a renamed UCX is
 * among them, the process executes the program again, with aliases at the end of LD_PRELOAD. No
 * code of the program or of that UCX has run by then, so nothing happens twice.
 */
#include "libraries.h"
#include "preload.h"

#include <argz.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    char paths[1024]; /* each after a colon */
    int fds[16];
    size_t count;
} alias_list;

static int is_renamed(struct dl_phdr_info *loaded, size_t size, void *unused)
{
    (void)size, (void)unused;
    return library_is_renamed(loaded->dlpi_name, UCP_ONLY);
}

static int add_alias(struct dl_phdr_info *loaded, size_t size, void *arg)
{
    alias_list *list = arg;
    char folder[ALIAS_FOLDER_SIZE];
    if (!is_renamed(loaded, size, NULL))
        return false;
    if (list->count == sizeof list->fds / sizeof *list->fds || !alias_folder(folder))
        return true;
    int fd = alias_create(library_file_name(loaded->dlpi_name));
    if (fd < 0)
        return true;
    list->fds[list->count++] = fd;
    size_t used = strlen(list->paths);
    snprintf(list->paths + used, sizeof list->paths - used, ":%s%d", folder, fd);
    return fcntl(fd, F_SETFD, 0) != 0;
}

/* Returns only on failure. */
static void execute_again(void)
{
    char *words = NULL;
    size_t size = 0;
    FILE *file = fopen("/proc/self/cmdline", "re");
    FILE *copy = file ? open_memstream(&words, &size) : NULL;
    if (copy) {
        for (int c; (c = getc(file)) != EOF;)
            putc(c, copy);
        fclose(copy);
    }
    if (file)
        fclose(file);

    /* Executing the link itself would rename the process to "exe". */
    char *program = realpath("/proc/self/exe", NULL);
    char **arguments = words ? calloc(argz_count(words, size) + 1, sizeof *arguments) : NULL;
    if (program && arguments) {
        argz_extract(words, size, arguments);
        execv(program, arguments);
    }
    free(arguments);
    free(program);
    free(words);
}

/*
 * After a restart, keeps the aliases from the program's children, in which their paths would mean
 * nothing. Returns false if this is the first start.
 */
static bool withdraw_aliases(char *preload)
{
    char marker[1 + ALIAS_FOLDER_SIZE] = ":";
    if (!strstr(preload, ":/proc/") || !alias_folder(marker + 1))
        return false;
    char *first = strstr(preload, marker);
    if (!first)
        return false;
    for (char *entry = first; entry; entry = strstr(entry + 1, marker))
        alias_adopt((int)strtol(entry + strlen(marker), NULL, 10));
    memset(first, 0, strlen(first));
    return true;
}

/*
 * The variable is changed in the environment itself, because a shell has a setenv() of its own,
 * which does not work until its main() has run.
 */
static char **find_preload(void)
{
    char **variable = environ;
    while (*variable && strncmp(*variable, "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
        variable++;
    return variable;
}

void restart_if_renamed(void)
{
    char **variable = find_preload();
    char *preload = *variable;
    /* If someone has opened this library by hand, the program is well under way. */
    if (!preload || !strstr(preload, "/libferrule_run"))
        return;
    if (withdraw_aliases(preload) || !dl_iterate_phdr(is_renamed, NULL))
        return;

    alias_list aliases = {0};
    char *longer;
    if (!dl_iterate_phdr(add_alias, &aliases) &&
        asprintf(&longer, "%s%s", preload, aliases.paths) >= 0) {
        *variable = longer;
        execute_again();
        *variable = preload;
        free(longer);
    }
    for (size_t i = 0; i < aliases.count; i++)
        close(aliases.fds[i]);
}
