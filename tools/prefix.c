#include "prefix.h"

#include "text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *prefix_find(void)
{
    char *program = realpath("/proc/self/exe", NULL);
    if (!program) {
        fprintf(stderr, "ferrule: cannot find its own files: /proc/self/exe: %s\n",
                strerror(errno));
        return NULL;
    }
    char *prefix = text_format("%s", dirname(dirname(program)));
    free(program);
    return prefix;
}

static bool is_plain(const char *path)
{
    for (const unsigned char *c = (const unsigned char *)path; *c; c++) {
        if (isascii(*c) && !isalnum(*c) && !strchr("/._-+@", *c))
            return false;
    }
    return path[0] == '/';
}

/* FNV-1a */
static uint64_t hash(const char *text)
{
    uint64_t value = 0xcbf29ce484222325;
    for (; *text; text++)
        value = (value ^ (unsigned char)*text) * 0x100000001b3;
    return value;
}

/* Whoever can write to the folder chooses the code that the user's programs load. */
static bool make_private_folder(const char *folder)
{
    struct stat status;
    mkdir(folder, 0700);
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Ranks that start together all try this. One makes the link, and the rest find it right. */
static bool make_link(const char *link, const char *target)
{
    if (symlink(target, link) == 0)
        return true;
    char *existing = realpath(link, NULL);
    bool right = existing && strcmp(existing, target) == 0;
    free(existing);
    return right;
}

static char *link_under(const char *parent, const char *prefix)
{
    if (!is_plain(parent))
        return NULL;
    mkdir(parent, 0700);

    char *folder = text_format("%s/ferrule-links-%u", parent, (unsigned)geteuid());
    char *link = text_format("%s/%016" PRIx64, folder, hash(prefix));
    bool made = make_private_folder(folder) && make_link(link, prefix);
    free(folder);
    if (made)
        return link;
    free(link);
    return NULL;
}

/* The cache is tried first because a cluster's hosts usually share it. */
static char *link_to(const char *prefix)
{
    const char *cache = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    char *link = cache ? link_under(cache, prefix) : NULL;
    if (!link && home) {
        char *home_cache = text_format("%s/.cache", home);
        link = link_under(home_cache, prefix);
        free(home_cache);
    }
    return link ? link : link_under("/tmp", prefix);
}

char *prefix_find_plain(void)
{
    char *prefix = prefix_find();
    if (!prefix || is_plain(prefix))
        return prefix;

    char *link = link_to(prefix);
    if (!link)
        fprintf(stderr,
                "ferrule: LD_PRELOAD cannot hold the path '%s', and no link to it can be made in "
                "~/.cache or /tmp; set XDG_CACHE_HOME to a writable folder with a plain name\n",
                prefix);
    free(prefix);
    return link;
}
