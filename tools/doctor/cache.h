/* The loader's cache, which ldconfig writes. */
#ifndef DOCTOR_CACHE_H
#define DOCTOR_CACHE_H

#include <stddef.h>

typedef void cache_visitor(const char *name, const char *path, void *arg);

/* Visits the entries in the loader's order, as far as they are sound. */
void cache_read(const unsigned char *bytes, size_t size, cache_visitor *visit, void *arg);

#endif
