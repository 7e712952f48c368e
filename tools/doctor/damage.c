/*
 * Segments are mapped in order, a page at a time, and a later one replaces an earlier on any page
 * that they share. Sharing a page is common and mostly harmless, so only the outcome is judged.
 */
#include "image.h"

static const GElf_Phdr *last_mapping(const image *file, uint64_t address, uint64_t page_size)
{
    const GElf_Phdr *found = NULL;
    for (size_t i = 0; i < file->segment_count; i++) {
        const GElf_Phdr *segment = &file->segments[i];
        if (segment->p_type == PT_LOAD && segment->p_memsz &&
            address / page_size >= segment->p_vaddr / page_size &&
            address / page_size <= (segment->p_vaddr + segment->p_memsz - 1) / page_size)
            found = segment;
    }
    return found;
}

static const char *bad_segment(const image *file, uint64_t page_size)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const GElf_Phdr *segment = &file->segments[i];
        if (segment->p_type != PT_LOAD || !segment->p_filesz)
            continue;
        if (segment->p_offset > file->size || segment->p_filesz > file->size - segment->p_offset)
            return "it is cut short: a segment runs past the end of the file";
        if ((segment->p_vaddr - segment->p_offset) % page_size)
            return "a segment's address and its place in the file fall differently within a page";
    }
    return NULL;
}

/* The loader fills in DT_DEBUG, and relocates the tables' addresses if the section says it may. */
static const char *bad_dynamic_section(const image *file, uint64_t page_size)
{
    const GElf_Phdr *dynamic = file->dynamic_segment;
    size_t entry_size = gelf_fsize(file->elf, ELF_T_DYN, 1, EV_CURRENT);
    uint64_t start = file->dynamic_offset;
    bool relocated = file->header.e_type == ET_DYN && (dynamic->p_flags & PF_W);
    for (size_t i = 0; i < file->dynamic_count; i++) {
        uint64_t address = dynamic->p_vaddr + i * entry_size;
        int64_t tag = file->dynamic[i].d_tag;
        const GElf_Phdr *mapping = last_mapping(file, address, page_size);
        bool written = (tag == DT_DEBUG && file->interpreter) ||
                       (relocated && (tag == DT_STRTAB || tag == DT_SYMTAB));
        if (mapping && written && !(mapping->p_flags & PF_W))
            return "its dynamic section is no longer mapped writable, and the loader writes to it";
        if (!mapping || mapping->p_offset + (address - mapping->p_vaddr) != start + i * entry_size)
            return "a later segment is mapped over its dynamic section";
    }
    return NULL;
}

static const char *bad_table(const image *file, uint64_t page_size)
{
    static const int64_t tags[] = {DT_SYMTAB, DT_GNU_HASH, DT_HASH,    DT_RELA,  DT_REL,
                                   DT_JMPREL, DT_VERSYM,   DT_VERNEED, DT_VERDEF};
    for (size_t i = 0; i < LENGTH(tags); i++) {
        uint64_t address = image_entry(file, tags[i]);
        if (address && !last_mapping(file, address, page_size))
            return "one of the loader's tables is not in any segment that gets loaded";
    }
    return NULL;
}

const char *image_damage(const image *file, size_t page_size)
{
    const char *damage = bad_segment(file, page_size);
    if (damage || file->unreadable)
        return damage ? damage : file->unreadable;
    if (file->dynamic_segment && (damage = bad_dynamic_section(file, page_size)))
        return damage;
    if ((damage = bad_table(file, page_size)))
        return damage;
    const GElf_Phdr *start = last_mapping(file, file->header.e_entry, page_size);
    if (file->interpreter && image_is_program(file) && !(start && (start->p_flags & PF_X)))
        return "its entry point is no longer mapped executable";
    return NULL;
}
