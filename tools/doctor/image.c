#include "image.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_DYNAMIC_ENTRIES = 1 << 16,
    MOST_SEGMENTS = 256,
    SMALLEST_PAGE = 4096,
};

static bool holds(const image *file, uint64_t offset, uint64_t size)
{
    return offset <= file->size && size <= file->size - offset;
}

/* Mapping takes whole pages, so the file shows through around a segment, unless that ends in zeros.
 */
static bool covers(const GElf_Phdr *segment, uint64_t address, uint64_t page)
{
    uint64_t start = segment->p_vaddr & ~(page - 1), end = segment->p_vaddr + segment->p_filesz;
    if (segment->p_memsz <= segment->p_filesz)
        end = (end + page - 1) & ~(page - 1);
    return segment->p_type == PT_LOAD && segment->p_filesz && address >= start && address < end;
}

/* A later mapping covers an earlier one. */
static bool find_offset(const image *file, uint64_t address, uint64_t page, uint64_t *offset)
{
    for (size_t i = file->segment_count; i-- > 0;) {
        const GElf_Phdr *segment = &file->segments[i];
        if (covers(segment, address, page)) {
            *offset = segment->p_offset + (address - segment->p_vaddr);
            return true;
        }
    }
    return false;
}

/* patchelf leaves tables that stray outside their segments, and programs that run nonetheless. */
const unsigned char *image_at(const image *file, uint64_t address, uint64_t size)
{
    uint64_t first, last, end = address + size - (size != 0);
    for (uint64_t page = 1; page <= SMALLEST_PAGE; page *= SMALLEST_PAGE) {
        if (find_offset(file, address, page, &first) && find_offset(file, end, page, &last) &&
            last - first == end - address && holds(file, first, size))
            return file->bytes + first;
    }
    return NULL;
}

Elf_Data *image_table(const image *file, uint64_t address, uint64_t size, Elf_Type type)
{
    const unsigned char *start = size ? image_at(file, address, size) : NULL;
    if (!start || (start - file->bytes) % gelf_fsize(file->elf, ELF_T_ADDR, 1, EV_CURRENT))
        return NULL;
    return elf_getdata_rawchunk(file->elf, start - file->bytes, size, type);
}

const char *image_string(const image *file, uint64_t offset)
{
    return offset < file->strings_size ? file->strings + offset : NULL;
}

uint64_t image_entry(const image *file, int64_t tag)
{
    for (size_t i = file->dynamic_count; i-- > 0;) {
        if (file->dynamic[i].d_tag == tag)
            return file->dynamic[i].d_un.d_val;
    }
    return 0;
}

static const char *read_segments(image *file)
{
    size_t count = file->header.e_phnum;
    if (count > MOST_SEGMENTS)
        return "it claims more program headers than any linker writes";
    if (!count || file->header.e_phentsize != gelf_fsize(file->elf, ELF_T_PHDR, 1, EV_CURRENT) ||
        !holds(file, file->header.e_phoff, count * file->header.e_phentsize))
        return "its program headers are missing or cut short";
    file->segments = allocate(count, sizeof *file->segments);
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr *segment = &file->segments[i];
        if (!gelf_getphdr(file->elf, (int)i, segment))
            return "its program headers cannot be read";
        file->segment_count++;
        if (segment->p_type == PT_DYNAMIC && segment->p_filesz)
            file->dynamic_segment = segment;
        if (segment->p_type == PT_INTERP && segment->p_filesz &&
            holds(file, segment->p_offset, segment->p_filesz) &&
            !file->bytes[segment->p_offset + segment->p_filesz - 1])
            file->interpreter = (const char *)file->bytes + segment->p_offset;
    }
    return NULL;
}

static const char *read_dynamic(image *file)
{
    const GElf_Phdr *segment = file->dynamic_segment;
    size_t entry_size = gelf_fsize(file->elf, ELF_T_DYN, 1, EV_CURRENT);
    size_t count = segment->p_filesz / entry_size;
    count = count < MOST_DYNAMIC_ENTRIES ? count : MOST_DYNAMIC_ENTRIES;
    Elf_Data *data = image_table(file, segment->p_vaddr, count * entry_size, ELF_T_DYN);
    if (!data)
        return "its dynamic section is not in any segment that gets loaded";
    file->dynamic_offset =
        (size_t)(image_at(file, segment->p_vaddr, count * entry_size) - file->bytes);
    file->dynamic = allocate(count, sizeof *file->dynamic);
    while (file->dynamic_count < count &&
           gelf_getdyn(data, (int)file->dynamic_count, &file->dynamic[file->dynamic_count]) &&
           file->dynamic[file->dynamic_count].d_tag != DT_NULL)
        file->dynamic_count++;

    size_t size = image_entry(file, DT_STRSZ);
    file->strings = (const char *)image_at(file, image_entry(file, DT_STRTAB), size);
    if (!file->strings)
        return "its table of names is not in any segment that gets loaded";
    while (size && file->strings[size - 1]) /* so that every string in it ends */
        size--;
    file->strings_size = size;
    return NULL;
}

static const char *read_names(image *file)
{
    for (size_t i = 0; i < file->dynamic_count; i++) {
        int64_t tag = file->dynamic[i].d_tag;
        if (tag != DT_NEEDED && tag != DT_SONAME && tag != DT_RPATH && tag != DT_RUNPATH &&
            tag != DT_FILTER)
            continue;
        const char *name = image_string(file, file->dynamic[i].d_un.d_val);
        if (!name)
            return "its dynamic section refers to a name that it does not hold";
        if (tag == DT_NEEDED || tag == DT_FILTER)
            list_add(&file->needed, name);
        else
            *(tag == DT_SONAME  ? &file->soname
              : tag == DT_RPATH ? &file->rpath
                                : &file->runpath) = name;
    }
    if (file->runpath)
        file->rpath = NULL;
    uint64_t flags = image_entry(file, DT_FLAGS_1);
    file->binds_at_once = (flags & DF_1_NOW) || (image_entry(file, DT_FLAGS) & DF_BIND_NOW);
    file->is_permanent = flags & DF_1_NODELETE;
    file->skips_system_folders = flags & DF_1_NODEFLIB;
    return NULL;
}

/* libelf gives up on a file whose section headers are bad, though the loader never looks there. */
static void hide_sections(unsigned char *bytes)
{
    bool wide = bytes[EI_CLASS] == ELFCLASS64;
    size_t offset = wide ? offsetof(Elf64_Ehdr, e_shoff) : offsetof(Elf32_Ehdr, e_shoff);
    size_t count = wide ? offsetof(Elf64_Ehdr, e_shnum) : offsetof(Elf32_Ehdr, e_shnum);
    memset(bytes + offset, 0, wide ? 8 : 4);
    memset(bytes + count, 0, 2 * sizeof(Elf64_Half));
}

image *image_read(void *bytes, size_t size)
{
    if (size < sizeof(Elf64_Ehdr) || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return NULL;
    hide_sections(bytes);
    elf_version(EV_CURRENT);
    image *file = allocate(1, sizeof *file);
    *file = (image){.bytes = bytes, .size = size, .elf = elf_memory(bytes, size)};
    if (!file->elf || !gelf_getehdr(file->elf, &file->header) ||
        (file->header.e_type != ET_EXEC && file->header.e_type != ET_DYN)) {
        image_free(file);
        return NULL;
    }
    file->unreadable = read_segments(file);
    if (!file->unreadable && file->dynamic_segment)
        file->unreadable = read_dynamic(file);
    if (!file->unreadable)
        file->unreadable = read_names(file);
    return file;
}

void image_free(image *file)
{
    symbols_free(file->symbols);
    list_free(&file->needed);
    free(file->dynamic);
    free(file->segments);
    elf_end(file->elf);
    free(file);
}

/* The C library has an interpreter too, so that it can print its version. */
bool image_is_program(const image *file)
{
    return file->header.e_type == ET_EXEC || (image_entry(file, DT_FLAGS_1) & DF_1_PIE) ||
           (file->interpreter && !file->soname);
}

const char *image_name(const image *file)
{
    return file->soname ? file->soname : base_name(file->path);
}

bool image_suits(const image *file, const image *other)
{
    return file->header.e_machine == other->header.e_machine &&
           memcmp(file->header.e_ident + EI_CLASS, other->header.e_ident + EI_CLASS, 2) == 0;
}

bool image_mentions(const image *file, const char *ending)
{

    const unsigned char *names = (const unsigned char *)file->strings;
    size_t length = strlen(ending) + 1;
    for (size_t i = 0; i < file->segment_count; i++) {
        const GElf_Phdr *segment = &file->segments[i];
        if (segment->p_type != PT_LOAD || !holds(file, segment->p_offset, segment->p_filesz))
            continue;
        const unsigned char *end = file->bytes + segment->p_offset + segment->p_filesz;
        for (const unsigned char *at = file->bytes + segment->p_offset;
             (at = memmem(at, (size_t)(end - at), ending, length)); at += length) {
            if (!names || at < names || at >= names + file->strings_size)
                return true;
        }
    }
    return false;
}
