#include "base/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/footprint.h"
#include "base/log.h"

enum {
    STAMP_SIZE = 64,
};

static const ferrule_host_t host = {sizeof host, fr_log};

static __attribute__((format(printf, 2, 3))) bool refuse(char *reason, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(reason, FR_REASON_SIZE, format, values);
    va_end(values);
    return false;
}

/* The loader's name for a file may be relative to a folder that the program has since left. */
static bool find_own_folder(char folder[PATH_MAX])
{
    Dl_info info;
    char file[2 * PATH_MAX];
    void *self = dladdr(&host, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!self)
        return false;
    snprintf(file, sizeof file, "%s", info.dli_fname);
#ifdef __GLIBC__ /* which alone remembers the folder */
    char origin[PATH_MAX];
    if (dlinfo(self, RTLD_DI_ORIGIN, origin) == 0)
        snprintf(file, sizeof file, "%s/%s", origin, basename(info.dli_fname));
#endif
    dlclose(self);
    if (!realpath(file, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

bool fr_module_locate(const char *name, const char *folder, char path[PATH_MAX],
                      char reason[FR_REASON_SIZE])
{
    char own[PATH_MAX];
    if (!folder[0] && !find_own_folder(own))
        return refuse(reason, "the folder of libucp cannot be found; set FERRULE_MODULE_DIR");
    int length = snprintf(path, PATH_MAX, "%s%s/ferrule_%s.so", folder[0] ? folder : own,
                          folder[0] ? "" : "/modules", name);
    return length < PATH_MAX || refuse(reason, "the path of the module folder is too long");
}

static bool read_at(int fd, void *data, size_t size, uint64_t offset)
{
    return offset <= INT64_MAX && pread(fd, data, size, (off_t)offset) == (ssize_t)size;
}

static bool find_stamp(int fd, const ElfW(Phdr) * notes, char stamp[STAMP_SIZE])
{
    struct {
        ElfW(Nhdr) head;
        char owner[8];
    } note;
    uint64_t pad = notes->p_align == 8 ? 7 : 3;
    for (uint64_t at = 0; at < notes->p_filesz;) {
        if (!read_at(fd, &note, sizeof note, notes->p_offset + at))
            return false;
        uint64_t text = (at + sizeof note.head + note.head.n_namesz + pad) & ~pad;
        if (note.head.n_namesz == sizeof note.owner && memcmp(note.owner, "Ferrule", 8) == 0)
            return note.head.n_descsz < STAMP_SIZE &&
                   read_at(fd, stamp, note.head.n_descsz, notes->p_offset + text);
        at = (text + note.head.n_descsz + pad) & ~pad;
    }
    return false;
}

/* Null, or what is wrong. dlopen() maps a truncated file without complaint, and dies of SIGBUS. */
static const char *check_elf(int fd, char stamp[STAMP_SIZE])
{
    ElfW(Ehdr) file;
    if (!read_at(fd, &file, sizeof file, 0) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 ||
        file.e_phentsize != sizeof(ElfW(Phdr)))
        return "is not a shared library for this machine";
    bool stamped = false;
    for (unsigned i = 0; i < file.e_phnum; i++) {
        ElfW(Phdr) segment;
        char last;
        if (!read_at(fd, &segment, sizeof segment, file.e_phoff + i * sizeof segment) ||
            (segment.p_type == PT_LOAD && segment.p_filesz &&
             !read_at(fd, &last, 1, segment.p_offset + segment.p_filesz - 1)))
            return "is cut short";
        if (segment.p_type == PT_NOTE && !stamped)
            stamped = find_stamp(fd, &segment, stamp);
    }
    return stamped ? NULL : "is not a Ferrule module: it has no FERRULE_MODULE_STAMP";
}

static bool check_stamp(const char *path, const char *interface, char *reason)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return refuse(reason, "cannot open %s: %s", path, strerror(errno));
    char stamp[STAMP_SIZE] = "";
    const char *fault = check_elf(fd, stamp);
    close(fd);
    if (fault)
        return refuse(reason, "%s %s", path, fault);
    return strcmp(stamp, interface) == 0 ||
           refuse(reason, "%s was built for '%s', but this library needs '%s'", path, stamp,
                  interface);
}

/* A module's dependencies may have started threads or left callbacks, so nothing is unloaded. */
static const void *load_and_start(const char *path, char *reason)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle) {
        refuse(reason, "cannot load %s: %s", path, dlerror());
        return NULL;
    }
    __typeof__(ferrule_module_entry) *entry = dlsym(handle, "ferrule_module_entry");
    const void *table = entry ? entry(&host) : NULL;
    if (!table)
        refuse(reason, entry ? "%s declined to start" : "%s has no ferrule_module_entry", path);
    return table;
}

const void *fr_module_open(const char *path, const char *interface, char reason[FR_REASON_SIZE])
{
    /* Without a slash, dlopen() would search the system. */
    char file[PATH_MAX + 2];
    snprintf(file, sizeof file, "%s%s", strchr(path, '/') ? "" : "./", path);
    if (!check_stamp(file, interface, reason))
        return NULL;
    fr_footprint *before = fr_footprint_take();
    if (!before) {
        refuse(reason, "no memory to load %s", file);
        return NULL;
    }
    const void *table = load_and_start(file, reason);
    fr_footprint_restore_after(before, file);
    return table;
}

const void *fr_module_load(const char *name, const char *folder, const char *interface,
                           char reason[FR_REASON_SIZE])
{
    char path[PATH_MAX];
    return fr_module_locate(name, folder, path, reason) ? fr_module_open(path, interface, reason)
                                                        : NULL;
}
