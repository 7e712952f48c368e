/* An alias is written into memory, since a job may have no folder that it can write to. */
#include "libraries.h"
#include "preload.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* The linker's name for this library's own header, which describes the machine. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* The whole file. It is loaded as one segment, so that offsets are addresses too. */
typedef struct {
    ElfW(Ehdr) head;
    ElfW(Phdr) segments[3];
    ElfW(Dyn) dynamic[12];
    ElfW(Sym) no_symbol;
    Elf_Symndx hash[4];
    char strings[NAME_MAX + 128];
} alias_file;

typedef struct {
    alias_file file;
    size_t entries, characters; /* used in `dynamic` and in `strings` */
} alias_writer;

static void add_entry(alias_writer *writer, int tag, size_t value)
{
    writer->file.dynamic[writer->entries++] = (ElfW(Dyn)){.d_tag = tag, .d_un.d_val = value};
}

static void add_name(alias_writer *writer, int tag, const char *name)
{
    size_t size = strlen(name) + 1;
    memcpy(writer->file.strings + writer->characters, name, size);
    add_entry(writer, tag, writer->characters);
    writer->characters += size;
}

static ElfW(Phdr) segment(unsigned type, size_t offset, size_t size, size_t alignment)
{
    return (ElfW(Phdr)){.p_type = type,
                        .p_flags = PF_R | PF_W,
                        .p_offset = offset,
                        .p_vaddr = offset,
                        .p_filesz = size,
                        .p_memsz = size,
                        .p_align = alignment};
}

static void write_headers(alias_file *file)
{
    file->head = __ehdr_start;
    file->head.e_phoff = offsetof(alias_file, segments);
    file->head.e_phnum = sizeof file->segments / sizeof *file->segments;
    file->head.e_entry = file->head.e_shoff = file->head.e_shnum = file->head.e_shstrndx = 0;

    file->segments[0] = segment(PT_LOAD, 0, sizeof *file, (size_t)getpagesize());
    file->segments[1] =
        segment(PT_DYNAMIC, offsetof(alias_file, dynamic), sizeof file->dynamic, sizeof(void *));
    /* Without this one, the loader would make every stack in the process executable. */
    file->segments[2] = segment(PT_GNU_STACK, 0, 0, 0);
}

/* UCX's libraries need each other, and clients count on that, so an alias needs them all. */
static void write_alias(alias_writer *writer, const char *soname)
{
    write_headers(&writer->file);
    writer->characters = 1;
    add_name(writer, DT_SONAME, soname);
    for (size_t i = 0; i < libraries_replaced(UCP_ONLY); i++)
        add_name(writer, DT_NEEDED, library_sonames[i]);

    writer->file.hash[0] = writer->file.hash[1] = 1; /* one bucket and one symbol, both empty */
    add_entry(writer, DT_HASH, offsetof(alias_file, hash));
    add_entry(writer, DT_SYMTAB, offsetof(alias_file, no_symbol));
    add_entry(writer, DT_SYMENT, sizeof writer->file.no_symbol);
    add_entry(writer, DT_STRTAB, offsetof(alias_file, strings));
    add_entry(writer, DT_STRSZ, writer->characters);
}

static void report_failure(const char *soname, const char *reason)
{
    dprintf(STDERR_FILENO, "ferrule: cannot stand in for %s: %s\n", soname, reason);
}

/*
 * The loader knows a library by the path that opened it, so no two aliases may have one number,
 * even if the program has closed the first. Nor may an alias take the place of a standard stream.
 */
static atomic_int lowest = STDERR_FILENO + 1;

static int duplicate_to_new_number(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, atomic_load(&lowest));
    if (copy >= 0)
        atomic_store(&lowest, copy + 1);
    return copy;
}

void alias_adopt(int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    atomic_store(&lowest, fd + 1);
}

int alias_create(const char *soname)
{
    if (strlen(soname) > NAME_MAX) {
        report_failure(soname, strerror(ENAMETOOLONG));
        return -1;
    }
    alias_writer writer = {0};
    write_alias(&writer, soname);

    int memory = memfd_create("ferrule-alias", MFD_CLOEXEC);
    bool written =
        memory >= 0 && write(memory, &writer.file, sizeof writer.file) == sizeof writer.file;
    int fd = written ? duplicate_to_new_number(memory) : -1;
    if (fd < 0)
        report_failure(soname, strerror(errno));
    if (memory >= 0)
        close(memory);
    return fd;
}

/* A debugger opens the loader's paths too, and to it /proc/self would mean its own descriptors. */
bool alias_folder(char folder[ALIAS_FOLDER_SIZE])
{
    char pid[16];
    ssize_t length = readlink("/proc/self", pid, sizeof pid);
    return length > 0 &&
           snprintf(folder, ALIAS_FOLDER_SIZE, "/proc/%.*s/fd/", (int)length, pid) > 0;
}

/* The descriptor stays open, so that its path never comes to mean another file. */
void alias_load(const char *soname)
{
    dlopen_function *open_library = next_dlopen();
    if (open_library(soname, RTLD_LAZY | RTLD_NOLOAD))
        return;

    char folder[ALIAS_FOLDER_SIZE], path[ALIAS_FOLDER_SIZE + 16];
    if (!alias_folder(folder)) {
        report_failure(soname, "/proc is not mounted");
        return;
    }
    int fd = alias_create(soname);
    if (fd < 0)
        return;
    snprintf(path, sizeof path, "%s%d", folder, fd);
    if (!open_library(path, RTLD_NOW | RTLD_NODELETE)) {
        report_failure(soname, dlerror());
        close(fd);
    }
}
