/* The installed package that a file belongs to, from the records of pip and conda. */
#ifndef DOCTOR_PACKAGES_H
#define DOCTOR_PACKAGES_H

#include "image.h"

typedef struct {
    const char *name, *version; /* empty if the record lacks them */
    const char *record;         /* conda's JSON file, or the .dist-info folder */
    const char *prefix;         /* the folder that holds its environment's bin/ */
    const char *site;           /* where its Python modules are; null for one of conda's */
    list files;                 /* paths */

    const char *build, *oldest_ucx; /* from conda; either may be null */

    /* The words of its import statements, read when first asked for. */
    bool has_imports;
    table imports, unconditional_imports;
} package;

/* Null if no record lists the file. */
package *package_at(const char *path);
package *package_of(const image *file);

/* The package that should have installed the library for the asker, if the file has gone. */
package *package_that_lost(const char *library, const image *asker);

/* Whether its Python code imports something of that name; if asked, outside any `try` or `def`. */
bool package_imports(package *importer, const char *name, bool unconditionally);

/* Whether its Python code imports the top-level package in whose folder the file is. */
bool package_imports_file(package *importer, const image *file);

/* Whether it requires a project that is not installed, and has the word in its name. */
bool package_lacks_requirement(const package *dependent, const char *word);

#endif
