#include "dynamic.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far more than any linker writes. It keeps a damaged file from claiming much memory. */
enum {
    LARGEST_TABLE = 1 << 20
};

/* The file's program headers. Section headers will not do, as a library need not have them. */
typedef struct {
    ElfW(Phdr) * list;
    size_t count;
} segments;

static void *read_table(FILE *file, size_t offset, size_t size)
{
    void *table = size > 0 && size <= LARGEST_TABLE ? malloc(size) : NULL;
    if (table && fseeko(file, (off_t)offset, SEEK_SET) == 0 && fread(table, size, 1, file) == 1)
        return table;
    free(table);
    return NULL;
}

static char *read_string(FILE *file, size_t offset)
{
    char *text = NULL;
    size_t size = 0;
    if (fseeko(file, (off_t)offset, SEEK_SET) == 0 && getdelim(&text, &size, '\0', file) > 0)
        return text;
    free(text);
    return NULL;
}

static segments read_segments(FILE *file)
{
    ElfW(Ehdr) head;
    if (fread(&head, sizeof head, 1, file) != 1 || memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 ||
        head.e_phentsize != sizeof(ElfW(Phdr)))
        return (segments){0};
    ElfW(Phdr) *list = read_table(file, head.e_phoff, head.e_phnum * sizeof *list);
    return (segments){list, list ? head.e_phnum : 0};
}

/* Where in the file the string table is, or zero. Its entry gives only an address. */
static size_t find_strings(const segments *all, const ElfW(Dyn) * entries, size_t count)
{
    size_t address = 0;
    for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
        if (entries[i].d_tag == DT_STRTAB)
            address = entries[i].d_un.d_ptr;
    }
    for (size_t i = 0; address && i < all->count; i++) {
        const ElfW(Phdr) *segment = &all->list[i];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return segment->p_offset + (address - segment->p_vaddr);
    }
    return 0;
}

static bool read_names(FILE *file, const segments *all, const ElfW(Phdr) * dynamic,
                       dynamic_names *names)
{
    ElfW(Dyn) *entries = read_table(file, dynamic->p_offset, dynamic->p_filesz);
    size_t count = entries ? dynamic->p_filesz / sizeof *entries : 0;
    size_t strings = count ? find_strings(all, entries, count) : 0;
    names->needed = strings ? calloc(count, sizeof *names->needed) : NULL;

    for (size_t i = 0; names->needed && i < count && entries[i].d_tag != DT_NULL; i++) {
        size_t offset = strings + entries[i].d_un.d_val;
        if (entries[i].d_tag == DT_RPATH && !names->rpath) {
            names->rpath = read_string(file, offset);
        } else if (entries[i].d_tag == DT_RUNPATH && !names->runpath) {
            names->runpath = read_string(file, offset);
        } else if (entries[i].d_tag == DT_NEEDED) {
            char *name = read_string(file, offset);
            if (name)
                names->needed[names->needed_count++] = name;
        }
    }
    free(entries);
    return names->needed != NULL;
}

bool dynamic_read(const char *path, dynamic_names *names)
{
    *names = (dynamic_names){0};
    FILE *file = fopen(path, "re");
    if (!file)
        return false;

    segments all = read_segments(file);
    bool done = false;
    for (size_t i = 0; !done && i < all.count; i++)
        done = all.list[i].p_type == PT_DYNAMIC && read_names(file, &all, &all.list[i], names);
    free(all.list);
    fclose(file);
    return done;
}

void dynamic_release(dynamic_names *names)
{
    for (size_t i = 0; i < names->needed_count; i++)
        free(names->needed[i]);
    free(names->needed);
    free(names->rpath);
    free(names->runpath);
}
