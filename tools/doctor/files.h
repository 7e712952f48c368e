/* The files that a loader could open: the machine's, and those of wheels as if installed. */
#ifndef DOCTOR_FILES_H
#define DOCTOR_FILES_H

#include "image.h"

typedef struct {
    image *file;   /* null if it is not a program or a library */
    int error;     /* an errno, if it cannot be opened at all */
    bool is_wreck; /* without `file`: it is empty, or only begins like a library */
} file_entry;

/* Each file is read once, so symbolic links to one file give the same image. */
const file_entry *files_open(const char *path);

/* The same for a file that is reached by one path and known by another. */
const file_entry *files_open_as(const char *path, const char *known_as);

/* Makes the folder a place where wheels' members can be put. */
void files_add_wheel(const char *folder);

/* Takes the bytes, which may be null. */
const file_entry *files_add_member(const char *path, const char *shown, void *bytes, size_t size);

bool files_is_folder(const char *path);

/* A private, writable mapping of a regular file, which lasts until the exit; or null, with errno.
 */
void *files_map(const char *path, size_t *size);

/* Removes "." and ".." without looking at the disk. */
const char *tidy_path(const char *path);

#endif
