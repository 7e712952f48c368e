#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static table by_path, wheel_folders;
static list wheels;

const char *tidy_path(const char *path)
{
    char *tidy = keep(strlen(path) + 2), *end = tidy;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && starts_with(path, "..")) {
            while (end > tidy && *--end != '/')
                continue;
        } else if (length > 1 || (length && *path != '.')) {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
    }
    *end = '\0';
    return *tidy ? tidy : "/";
}

static bool is_in_wheel(const char *path)
{
    for_each (const char, wheel, wheels) {
        if (is_under(path, wheel))
            return true;
    }
    return false;
}

/* Opening anything but a regular file could block, or do something. */
static void *map_file(const char *path, struct stat *status, bool only_elf)
{
    if (stat(path, status) != 0)
        return NULL;
    errno = 0;
    if (!S_ISREG(status->st_mode) || status->st_size < (only_elf ? SELFMAG : 1))
        return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    char start[SELFMAG];
    void *bytes = MAP_FAILED;
    if (!only_elf || (read(fd, start, SELFMAG) == SELFMAG && !memcmp(start, ELFMAG, SELFMAG)))
        bytes = mmap(NULL, (size_t)status->st_size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    close(fd);
    return bytes == MAP_FAILED ? NULL : bytes;
}

void *files_map(const char *path, size_t *size)
{
    struct stat status;
    void *bytes = map_file(path, &status, false);
    *size = bytes ? (size_t)status.st_size : 0;
    return bytes;
}

static bool is_wreck(const unsigned char *bytes, size_t size)
{
    if (size < sizeof(Elf64_Ehdr))
        return true;
    unsigned type = bytes[offsetof(Elf64_Ehdr, e_type) + (bytes[EI_DATA] == ELFDATA2MSB)];
    return type != ET_REL && type != ET_CORE;
}

static file_entry *read_file(const char *path, const char *known_as)
{
    file_entry *entry = keep(sizeof *entry);
    struct stat status;
    void *bytes = map_file(path, &status, true);
    entry->error = bytes ? 0 : errno;
    entry->is_wreck = bytes ? is_wreck(bytes, (size_t)status.st_size)
                            : !errno && S_ISREG(status.st_mode) && !status.st_size;
    entry->file = bytes ? image_read(bytes, (size_t)status.st_size) : NULL;
    if (!entry->file) {
        if (bytes)
            munmap(bytes, (size_t)status.st_size);
        return entry;
    }
    entry->file->path = entry->file->shown = phrase("%s", known_as);
    entry->file->device = status.st_dev;
    entry->file->inode = status.st_ino;
    entry->file->is_privileged = status.st_mode & (S_ISUID | S_ISGID);
    return entry;
}

/* Hard links, which conda makes, are kept apart: each has an $ORIGIN of its own. */
const file_entry *files_open_as(const char *path, const char *known_as)
{
    static const file_entry absent = {.error = ENOENT};
    const file_entry *known = table_get(&by_path, path);
    if (known)
        return known;
    char real[PATH_MAX];
    if (is_in_wheel(path))
        known = table_get(&by_path, tidy_path(path));
    else if (known_as)
        known = read_file(path, known_as);
    else if (access(path, F_OK) == 0 && realpath(path, real) &&
             !(known = table_get(&by_path, real)))
        known = *table_slot(&by_path, real) = read_file(real, real);
    return *table_slot(&by_path, path) = (void *)(known ? known : &absent);
}

const file_entry *files_open(const char *path)
{
    return files_open_as(path, NULL);
}

void files_add_wheel(const char *folder)
{
    list_add(&wheels, folder);
}

const file_entry *files_add_member(const char *path, const char *shown, void *bytes, size_t size)
{
    path = tidy_path(path);
    for (const char *folder = folder_of(path);
         strcmp(folder, "/") != 0 && !table_get(&wheel_folders, folder); folder = folder_of(folder))
        *table_slot(&wheel_folders, folder) = (void *)folder;

    file_entry *entry = *table_slot(&by_path, path) = keep(sizeof *entry);
    entry->is_wreck = bytes ? memcmp(bytes, ELFMAG, SELFMAG) == 0 && is_wreck(bytes, size) : !size;
    entry->file = bytes ? image_read(bytes, size) : NULL;
    if (entry->file) {
        entry->file->path = path;
        entry->file->shown = shown;
    } else {
        free(bytes);
    }
    return entry;
}

bool files_is_folder(const char *path)
{
    static table asked;
    void **answer = table_slot(&asked, path);
    struct stat status;
    if (!*answer && (is_in_wheel(path) ? table_get(&wheel_folders, tidy_path(path)) != NULL
                                       : stat(path, &status) == 0 && S_ISDIR(status.st_mode)))
        *answer = "yes";
    else if (!*answer)
        *answer = "";
    return *(const char *)*answer;
}
