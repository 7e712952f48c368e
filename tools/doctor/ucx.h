/* Recognising libraries: those that a wheel has renamed, UCX's and Ferrule's. */
#ifndef DOCTOR_UCX_H
#define DOCTOR_UCX_H

#include "image.h"

/* The name without auditwheel's hash or a minor version: libz-0123abcd.so.1.2 is libz.so.1. */
const char *plain_name(const char *name);

bool is_bundled_name(const char *name); /* it has such a hash */

/* Whether a library of that name or path is one that `ferrule run` replaces. */
bool is_ucx_name(const char *name);

/* What all copies of a library are known by: its plain name, or UCX's usual soname. */
const char *common_name(const char *name);

/* UCX's own tools, libraries and modules, which use insides that Ferrule does not have. */
bool is_part_of_ucx(const image *file);

/* Whether it is one of Ferrule's stand-ins for UCX's libraries, wherever it has been put. */
bool is_ferrule(image *file);

/* This installation's folder of libraries, and its `ferrule` command. Null without /proc. */
const char *own_library_folder(void);
const char *own_command(void);

#endif
