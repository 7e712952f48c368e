#include "cache.h"

#include <stdint.h>
#include <string.h>

static const char old_magic[] = "ld.so-1.7.0", magic[] = "glibc-ld.so.cache1.1";

enum {
    OLD_HEADER_SIZE = 16,
    OLD_ENTRY_SIZE = 12,
    HEADER_SIZE = 48,
};

typedef struct {
    uint32_t flags, name, path, unused;
    uint64_t capabilities;
} entry;

static uint32_t word_at(const unsigned char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static const char *string_at(const unsigned char *bytes, size_t size, size_t offset)
{
    return offset < size && memchr(bytes + offset, 0, size - offset) ? (const char *)bytes + offset
                                                                     : NULL;
}

void cache_read(const unsigned char *bytes, size_t size, cache_visitor *visit, void *arg)
{
    /* Before glibc 2.32, the same entries came first in an older format. */
    if (size >= OLD_HEADER_SIZE && memcmp(bytes, old_magic, strlen(old_magic)) == 0) {
        size_t old = OLD_HEADER_SIZE + (size_t)word_at(bytes + sizeof old_magic) * OLD_ENTRY_SIZE;
        old = (old + 7) & ~(size_t)7;
        if (old > size)
            return;
        bytes += old;
        size -= old;
    }
    if (size < HEADER_SIZE || memcmp(bytes, magic, strlen(magic)) != 0)
        return;
    size_t count = word_at(bytes + strlen(magic));
    for (size_t i = 0; i < count && HEADER_SIZE + (i + 1) * sizeof(entry) <= size; i++) {
        entry one;
        memcpy(&one, bytes + HEADER_SIZE + i * sizeof one, sizeof one);
        const char *name = string_at(bytes, size, one.name),
                   *path = string_at(bytes, size, one.path);
        if (name && path)
            visit(name, path, arg);
    }
}
