#include "ucx.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "libraries.h"

static const char *strip_name(const char *name)
{
    const char *ending = strstr(name, ".so");
    if (!ending)
        return phrase("%s", name);
    size_t stem = (size_t)(ending - name), kept = 3;
    while (stem > 9 && name[stem - 9] == '-' && strspn(name + stem - 8, "0123456789abcdef") >= 8)
        stem -= 9;
    if (ending[kept] == '.')
        kept += 1 + strspn(ending + kept + 1, "0123456789");
    return phrase("%.*s%.*s", (int)stem, name, (int)kept, ending);
}

const char *plain_name(const char *name)
{
    static table known;
    void **plain = table_slot(&known, name);
    return *plain ? *plain : (*plain = (void *)strip_name(name));
}

bool is_bundled_name(const char *name)
{
    return !starts_with(name, plain_name(name));
}

bool is_ucx_name(const char *name)
{
    return library_replacing(name, false);
}

const char *common_name(const char *name)
{
    return is_ucx_name(name) ? library_replacing(name, false) : plain_name(name);
}

bool is_part_of_ucx(const image *file)
{
    return matches_any("ucx_* io_demo libuc[ptsmx][-_.]*", base_name(file->path));
}

/* Only the engine has a mark of its own, so the others are known by lying beside it. */
bool is_ferrule(image *file)
{
    if (!is_ucx_name(image_name(file)))
        return false;
    image *engine = files_open(phrase("%s/libucp.so.0", folder_of(file->path)))->file;
    return image_export(engine ? engine : file, "ferrule_version");
}

/* The doctor is PREFIX/lib/ferrule/libexec/ferrule-doctor. */
const char *own_library_folder(void)
{
    static char self[PATH_MAX];
    return *self || realpath("/proc/self/exe", self) ? folder_of(folder_of(self)) : NULL;
}

const char *own_command(void)
{
    const char *libraries = own_library_folder();
    return libraries ? phrase("%s/bin/ferrule", folder_of(folder_of(libraries))) : NULL;
}
