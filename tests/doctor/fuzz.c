/* The doctor's readers of ELF files, wheels, packages and the loader's cache. All get each input.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../tools/doctor/archive.h"
#include "../../tools/doctor/cache.h"
#include "../../tools/doctor/image.h"
#include "../../tools/doctor/python.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static volatile size_t sink;

/* Reading a string to its end is what shows that it has one. */
static void touch(const char *text)
{
    sink = text ? strlen(text) : 0;
}

static void read_elf(void *bytes, size_t size)
{
    image *file = image_read(bytes, size);
    if (!file)
        return;
    const char *const texts[] = {file->interpreter, file->soname, file->rpath, file->runpath,
                                 image_damage(file, 4096)};
    for (size_t i = 0; i < LENGTH(texts); i++)
        touch(texts[i]);
    for_each (const char, name, file->needed)
        touch(name);
    const symbol_table *symbols = image_symbols(file);
    for_each (const symbol, import, symbols->imports) {
        touch(import->version);
        sink = image_definition(file, import) != NULL;
    }
    for_each (const version_need, need, symbols->version_needs) {
        touch(need->library);
        touch(need->name);
    }
    call_constants calls[4];
    sink = image_calls(file, "dlopen", calls, LENGTH(calls)) + image_is_program(file) +
           image_stores(file, "ucp_get_version", calls) + image_mentions(file, "madvise") +
           image_count_symbols(file, "PyInit_", true);
    image_free(file);
}

static void read_member(const char *name, void *bytes, size_t size, void *arg)
{
    (void)arg;
    touch(name);
    if (bytes)
        read_elf(bytes, size);
    free(bytes);
}

static void read_wheel(const uint8_t *data, size_t size)
{
    char path[32];
    int fd = memfd_create("wheel", 0);
    if (fd < 0 || write(fd, data, size) != (ssize_t)size)
        abort();
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    touch(archive_read(path, read_member, NULL));
    close(fd);
}

static void read_cache_entry(const char *name, const char *path, void *arg)
{
    (void)arg;
    touch(name);
    touch(path);
}

static void read_name(const char *name, void *arg)
{
    (void)arg;
    touch(name);
}

static void read_package_text(const char *text, size_t size)
{
    python_read_record(text, size, read_name, NULL);
    python_read_requirements(text, size, read_name, NULL);
    python_read_imports(text, size, false, read_name, NULL);
    python_read_imports(text, size, true, read_name, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    void *copy = memcpy(allocate(size, 1), data, size);
    read_elf(copy, size);
    free(copy);
    read_package_text((const char *)data, size);
    cache_read(data, size, read_cache_entry, NULL);
    if (size >= 2 && memcmp(data, "PK", 2) == 0)
        read_wheel(data, size);
    return 0;
}
