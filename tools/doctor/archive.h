/* Reading a wheel, in memory. Nothing is ever unpacked onto a disk. */
#ifndef DOCTOR_ARCHIVE_H
#define DOCTOR_ARCHIVE_H

#include <stddef.h>

/*
 * Called for each member. `bytes` is null unless it is an ELF file or the wheel's METADATA; it then
 * ends with an extra zero, and is the visitor's to free.
 */
typedef void member_visitor(const char *name, void *bytes, size_t size, void *arg);

/* Returns why the archive is refused, or null. The reason lasts until the next call. */
const char *archive_read(const char *path, member_visitor *visit, void *arg);

#endif
