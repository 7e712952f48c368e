/* Something named on the command line, and the ELF files in it. */
#ifndef DOCTOR_TARGET_H
#define DOCTOR_TARGET_H

#include "files.h"

typedef enum {
    ONE_FILE,
    FOLDER,
    WHEEL,
    RUNNING,
} target_kind;

typedef struct {
    target_kind kind;
    const char *path;   /* absolute */
    list files;         /* images */
    list wrecks;        /* paths of what is named like a library, and is too damaged to be read */
    table links;        /* the path by which a file that lies elsewhere was reached */
    table by_name;      /* lists of images, under their sonames and the names of their files */
    table needed;       /* the names that some file of the target needs */
    table users;        /* how many files import each symbol; filled when first asked for */
    const char *python; /* the interpreter of an environment */
    bool requires_wheels;

    bool has_neighbours;
    list neighbours; /* of a single file: the libraries around it */
} target;

/* Returns why it cannot be examined, or null. */
const char *target_open(target *opened, const char *path);

/* The path by which the file would be opened, from which a library takes its $ORIGIN. */
const char *target_path_to(const target *in, const image *file);

bool target_has(const target *in, const image *file);

/* Whether some file of the target needs a library of this one's name. */
bool target_links(const target *in, const image *library);

size_t target_count_users(target *in, const char *symbol_name);

/* The target's copy of a library that was shipped for the asker to use, or null. */
image *target_ships(const target *in, const char *name, const image *asker);

/* The likeliest copy that would suit the asker, whoever shipped it, even around a single file. */
image *target_nearby(target *in, const char *name, const image *asker);

/* The files that may belong together with the target's: its own, or a single file's neighbours. */
const list *target_company(target *in);

bool is_python_extension(image *file);

/* The C library and the compiler's, which nearly everything shares. */
bool is_runtime(const char *name);

#endif
