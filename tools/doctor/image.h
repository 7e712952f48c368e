/*
 * An ELF file as the loader sees it: through its program headers alone, so that stripped files are
 * no different. Nothing in the file is trusted.
 */
#ifndef DOCTOR_IMAGE_H
#define DOCTOR_IMAGE_H

#include <gelf.h>

#include "store.h"

typedef struct {
    const char *name;
    const char *version; /* null if it has none */
    uint32_t hash;
    uint64_t address, size;
    uint64_t slot; /* of an import: where the loader writes its address */
    bool defined, weak;
    bool retired; /* kept only for those who ask for its version by name */
    bool wanted;  /* some relocation needs it from another file */
    bool at_once; /* and not only when it is first called */
} symbol;

typedef struct {
    const char *library, *name;
    bool weak;
} version_need;

typedef struct {
    symbol *all;
    size_t count;
    list imports; /* symbols that are wanted */
    list version_needs;
    list versions;   /* the names that it defines */
    uint32_t *index; /* of definitions, by hash */
    size_t index_size;
} symbol_table;

typedef struct image {
    const char *path;  /* with no links in it */
    const char *shown; /* the same, unless it is in a wheel */
    const unsigned char *bytes;
    size_t size;
    Elf *elf;
    GElf_Ehdr header;
    GElf_Phdr *segments;
    size_t segment_count;
    const GElf_Phdr *dynamic_segment; /* null in a static program */
    GElf_Dyn *dynamic;
    size_t dynamic_count, dynamic_offset;
    const char *strings;
    size_t strings_size;

    const char *unreadable; /* why the rest of it could not be read, or null */
    const char *interpreter, *soname, *rpath, *runpath;
    list needed;
    bool binds_at_once, is_permanent, skips_system_folders;
    uint64_t device, inode; /* zero in a wheel */
    bool is_privileged;     /* set-user-ID or set-group-ID */

    symbol_table *symbols; /* read when first asked for */
} image;

/* Null if the bytes are not a program or a shared library. They must outlast the image. */
image *image_read(void *bytes, size_t size);
void image_free(image *file);

bool image_is_program(const image *file);

/* The name by which others link it: its soname, or else the name of its file. */
const char *image_name(const image *file);

/* Whether one could be loaded into a process of the other. */
bool image_suits(const image *file, const image *other);

/* The value of a dynamic entry, or zero. */
uint64_t image_entry(const image *file, int64_t tag);

/* The bytes at an address, if the file holds that many there. */
const unsigned char *image_at(const image *file, uint64_t address, uint64_t size);
Elf_Data *image_table(const image *file, uint64_t address, uint64_t size, Elf_Type type);
const char *image_string(const image *file, uint64_t offset);

/* Whether the program's own data, rather than its tables for the loader, holds a string so ending.
 */
bool image_mentions(const image *file, const char *ending);

/* symbols.c */
const symbol_table *image_symbols(image *file);
void symbols_free(symbol_table *symbols);
const symbol *image_definition(image *file, const symbol *wanted);
const symbol *image_export(image *file, const char *name);
const symbol *image_import(image *file, const char *name);
size_t image_count_symbols(image *file, const char *prefix, bool defined);

/* damage.c. Why the loader would refuse the file or crash on it, or null. */
const char *image_damage(const image *file, size_t page_size);

/* constants.c. These read x86-64 code, and find nothing in any other. */

/* The constant first and second arguments of a call; negative where one is not a constant. */
typedef struct {
    int64_t first, second;
} call_constants;

/* Fills in up to `most` calls to an imported function, and counts them. */
size_t image_calls(image *file, const char *function, call_constants *calls, size_t most);

/* The constants that an exported function stores through its first two arguments. */
bool image_stores(image *file, const char *function, call_constants *stored);

#endif
