/* What a file defines and what it wants, with the versions of both. */
#include <stdlib.h>
#include <string.h>

#include "image.h"

enum {
    VERSION_INDEX = 0x7fff,
    HIDDEN_VERSION = 0x8000,
    FIRST_VERSION = 2,
    MOST_VERSIONS = 4096,
};

static bool read_at(const image *file, uint64_t address, void *into, size_t size)
{
    const unsigned char *bytes = image_at(file, address, size);
    if (bytes)
        memcpy(into, bytes, size);
    return bytes;
}

static size_t size_of(const image *file, Elf_Type type)
{
    return gelf_fsize(file->elf, type, 1, EV_CURRENT);
}

/* The table does not state its length. The last chain of the hash table ends at its last entry. */
static size_t count_hashed(const image *file)
{
    uint32_t head[4], last = 0, word;
    uint64_t address = image_entry(file, DT_GNU_HASH);
    if (!address)
        return read_at(file, image_entry(file, DT_HASH), head, 8) ? head[1] : 0;
    if (!read_at(file, address, head, sizeof head))
        return 0;
    uint64_t buckets = address + sizeof head + (uint64_t)head[2] * size_of(file, ELF_T_ADDR);
    const unsigned char *bucket = image_at(file, buckets, (uint64_t)head[0] * sizeof word);
    for (size_t i = 0; bucket && i < head[0]; i++) {
        memcpy(&word, bucket + i * sizeof word, sizeof word);
        last = word > last ? word : last;
    }
    if (last < head[1])
        return head[1];
    size_t count = last;
    uint64_t chains = buckets + (uint64_t)head[0] * sizeof word;
    while (read_at(file, chains + (count++ - head[1]) * sizeof word, &word, sizeof word) &&
           !(word & 1))
        continue;
    return count;
}

typedef void relocation_visitor(image *file, const GElf_Rela *relocation, bool lazy);

static void visit_table(image *file, uint64_t address, uint64_t size, bool has_addends, bool lazy,
                        relocation_visitor *visit)
{
    Elf_Type type = has_addends ? ELF_T_RELA : ELF_T_REL;
    size_t count = size / size_of(file, type);
    Elf_Data *data = image_table(file, address, count * size_of(file, type), type);
    for (size_t i = 0; data && i < count && i < INT32_MAX; i++) {
        GElf_Rela relocation = {0};
        GElf_Rel plain;
        if (has_addends)
            gelf_getrela(data, (int)i, &relocation);
        else if (gelf_getrel(data, (int)i, &plain))
            relocation = (GElf_Rela){plain.r_offset, plain.r_info, 0};
        if (GELF_R_SYM(relocation.r_info))
            visit(file, &relocation, lazy);
    }
}

static void visit_relocations(image *file, relocation_visitor *visit)
{
    visit_table(file, image_entry(file, DT_RELA), image_entry(file, DT_RELASZ), true, false, visit);
    visit_table(file, image_entry(file, DT_REL), image_entry(file, DT_RELSZ), false, false, visit);
    visit_table(file, image_entry(file, DT_JMPREL), image_entry(file, DT_PLTRELSZ),
                image_entry(file, DT_PLTREL) == DT_RELA, true, visit);
}

static void extend_count(image *file, const GElf_Rela *relocation, bool lazy)
{
    (void)lazy;
    if (GELF_R_SYM(relocation->r_info) >= file->symbols->count)
        file->symbols->count = GELF_R_SYM(relocation->r_info) + 1;
}

/* A program has room of its own for a library's variable, and the loader copies it there. */
static bool is_copy(const image *file, const GElf_Rela *relocation)
{
    uint64_t type = GELF_R_TYPE(relocation->r_info);
    return file->header.e_machine == EM_AARCH64 ? type == R_AARCH64_COPY : type == R_X86_64_COPY;
}

static void note_use(image *file, const GElf_Rela *relocation, bool lazy)
{
    symbol *used = &file->symbols->all[GELF_R_SYM(relocation->r_info)];
    if (!used->name || (used->defined && !is_copy(file, relocation)))
        return;
    if (!used->wanted)
        list_add(&file->symbols->imports, used);
    used->wanted = true;
    used->at_once |= !lazy;
    used->slot = relocation->r_offset;
}

static void read_version_needs(const image *file, const char **names)
{
    Elf64_Verneed need = {.vn_next = 1};
    size_t seen = 0;
    for (uint64_t at = image_entry(file, DT_VERNEED);
         at && need.vn_next && seen++ < MOST_VERSIONS && read_at(file, at, &need, sizeof need);
         at += need.vn_next) {
        Elf64_Vernaux item = {.vna_next = 1};
        for (uint64_t next = at + need.vn_aux;
             item.vna_next && seen++ < MOST_VERSIONS && read_at(file, next, &item, sizeof item);
             next += item.vna_next) {
            version_need found = {image_string(file, need.vn_file),
                                  image_string(file, item.vna_name), item.vna_flags & VER_FLG_WEAK};
            if (!found.library || !found.name)
                continue;
            names[item.vna_other & VERSION_INDEX] = found.name;
            list_add(&file->symbols->version_needs,
                     memcpy(allocate(1, sizeof found), &found, sizeof found));
        }
    }
}

static void read_version_definitions(const image *file, const char **names)
{
    Elf64_Verdef definition = {.vd_next = 1};
    size_t seen = 0;
    for (uint64_t at = image_entry(file, DT_VERDEF);
         at && definition.vd_next && seen++ < MOST_VERSIONS &&
         read_at(file, at, &definition, sizeof definition);
         at += definition.vd_next) {
        Elf64_Verdaux item;
        const char *name = read_at(file, at + definition.vd_aux, &item, sizeof item)
                               ? image_string(file, item.vda_name)
                               : NULL;
        if (name)
            list_add(&file->symbols->versions, name);
        if (!(definition.vd_flags & VER_FLG_BASE))
            names[definition.vd_ndx & VERSION_INDEX] = name;
    }
}

static void read_entries(image *file, Elf_Data *data)
{
    symbol_table *symbols = file->symbols;
    const char **names = allocate(VERSION_INDEX + 1, sizeof *names);
    read_version_needs(file, names);
    read_version_definitions(file, names);
    uint64_t address = image_entry(file, DT_VERSYM);
    const unsigned char *versions = address ? image_at(file, address, 2 * symbols->count) : NULL;

    for (size_t i = 1; i < symbols->count; i++) {
        GElf_Sym entry;
        const char *name =
            gelf_getsym(data, (int)i, &entry) ? image_string(file, entry.st_name) : NULL;
        if (!name || GELF_ST_BIND(entry.st_info) == STB_LOCAL)
            continue;
        uint16_t version = 0;
        if (versions)
            memcpy(&version, versions + 2 * i, sizeof version);
        symbols->all[i] = (symbol){.name = name,
                                   .version = names[version & VERSION_INDEX],
                                   .hash = hash_text(name),
                                   .address = entry.st_value,
                                   .size = entry.st_size,
                                   .retired = (version & HIDDEN_VERSION) &&
                                              (version & VERSION_INDEX) > FIRST_VERSION,
                                   .defined = entry.st_shndx != SHN_UNDEF,
                                   .weak = GELF_ST_BIND(entry.st_info) == STB_WEAK};
    }
    free(names);
}

/* The index is a hash table whose chains follow its buckets, one link for each symbol. */
static void index_definitions(symbol_table *symbols)
{
    for (symbols->index_size = 1; symbols->index_size < symbols->count;)
        symbols->index_size *= 2;
    symbols->index = allocate(symbols->index_size + symbols->count, sizeof *symbols->index);
    for (uint32_t i = 1; i < symbols->count; i++) {
        if (!symbols->all[i].defined || symbols->all[i].wanted)
            continue;
        uint32_t *bucket = &symbols->index[symbols->all[i].hash & (symbols->index_size - 1)];
        symbols->index[symbols->index_size + i] = *bucket;
        *bucket = i;
    }
}

const symbol_table *image_symbols(image *file)
{
    if (file->symbols)
        return file->symbols;
    symbol_table *symbols = file->symbols = allocate(1, sizeof *symbols);
    Elf_Data *data = NULL;
    if (file->strings && file->header.e_ident[EI_DATA] == ELFDATA2LSB) {
        symbols->count = count_hashed(file);
        visit_relocations(file, extend_count);
        data = image_table(file, image_entry(file, DT_SYMTAB),
                           symbols->count * size_of(file, ELF_T_SYM), ELF_T_SYM);
    }
    if (!data)
        symbols->count = 0;
    symbols->all = allocate(symbols->count, sizeof *symbols->all);
    if (data) {
        read_entries(file, data);
        visit_relocations(file, note_use);
    }
    index_definitions(symbols);
    return symbols;
}

void symbols_free(symbol_table *symbols)
{
    if (!symbols)
        return;
    for_each (version_need, need, symbols->version_needs)
        free(need);
    list_free(&symbols->version_needs);
    list_free(&symbols->versions);
    list_free(&symbols->imports);
    free(symbols->index);
    free(symbols->all);
    free(symbols);
}

const symbol *image_definition(image *file, const symbol *wanted)
{
    const symbol_table *symbols = image_symbols(file);
    for (uint32_t i = symbols->index[wanted->hash & (symbols->index_size - 1)]; i;
         i = symbols->index[symbols->index_size + i]) {
        const symbol *offered = &symbols->all[i];
        if (offered->hash == wanted->hash && strcmp(offered->name, wanted->name) == 0 &&
            (wanted->version ? !offered->version || strcmp(offered->version, wanted->version) == 0
                             : !offered->retired))
            return offered;
    }
    return NULL;
}

const symbol *image_export(image *file, const char *name)
{
    return image_definition(file, &(symbol){.name = name, .hash = hash_text(name)});
}

const symbol *image_import(image *file, const char *name)
{
    const symbol_table *symbols = image_symbols(file);
    for_each (const symbol, wanted, symbols->imports) {
        if (strcmp(wanted->name, name) == 0)
            return wanted;
    }
    return NULL;
}

size_t image_count_symbols(image *file, const char *prefix, bool defined)
{
    size_t count = 0;
    const symbol_table *symbols = image_symbols(file);
    for (size_t i = 1; i < symbols->count; i++) {
        const symbol *one = &symbols->all[i];
        count += one->name && one->defined == defined && starts_with(one->name, prefix);
    }
    return count;
}
