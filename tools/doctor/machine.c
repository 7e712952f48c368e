#include "machine.h"

#include <gnu/libc-version.h>
#include <string.h>
#include <sys/auxv.h>

#include "cache.h"
#include "files.h"

#if defined __x86_64__
#define NATIVE EM_X86_64
#else
#define NATIVE EM_AARCH64
#endif

static const char *triplet_of(const image *program)
{
    switch (program->header.e_machine) {
    case EM_X86_64:
        return "x86_64-linux-gnu";
    case EM_386:
        return "i386-linux-gnu";
    default:
        return "aarch64-linux-gnu";
    }
}

bool machine_can_run(const image *file)
{
    if (file->header.e_machine == EM_386)
        return NATIVE == EM_X86_64 && files_open("/lib/ld-linux.so.2")->file;
    return file->header.e_machine == NATIVE && file->header.e_ident[EI_CLASS] == ELFCLASS64 &&
           file->header.e_ident[EI_DATA] == ELFDATA2LSB;
}

const char *machine_lib(const image *program)
{
    static const char *known[2];
    bool wide = program->header.e_ident[EI_CLASS] == ELFCLASS64;
    if (!known[wide]) {
        const char *multiarch = phrase("lib/%s", triplet_of(program));
        const char *plain = wide ? "lib64" : "lib32";
        known[wide] = files_open(phrase("/%s/libc.so.6", multiarch))->file ? multiarch
                      : files_open(phrase("/%s/libc.so.6", plain))->file   ? plain
                                                                           : "lib";
    }
    return known[wide];
}

const list *machine_system_folders(const image *program)
{
    static list known[2];
    list *folders = &known[program->header.e_ident[EI_CLASS] == ELFCLASS64];
    if (!folders->count) {
        const char *lib = machine_lib(program);
        list_add(folders, phrase("/%s", lib));
        list_add(folders, phrase("/usr/%s", lib));
        if (strchr(lib, '/')) {
            list_add(folders, "/lib");
            list_add(folders, "/usr/lib");
        }
    }
    return folders;
}

/* The level of x86-64 that the processor has, from 1 to 4; or 0 for another kind. */
static int processor_level(void)
{
#if defined __x86_64__
    if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("popcnt"))
        return 1;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") ||
        !__builtin_cpu_supports("fma"))
        return 2;
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd")
               ? 4
               : 3;
#else
    return 0;
#endif
}

static bool is_intel(void)
{
#if defined __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

const char *machine_platform(void)
{
    const char *kernels = (const char *)getauxval(AT_PLATFORM);
    return is_intel() && processor_level() >= 3 ? "haswell" : kernels ? kernels : "";
}

/* Every selection of these names, in this order, with the longest first. */
static void add_legacy_subfolders(list *subfolders)
{
    const char *names[4] = {"tls", machine_platform()};
    size_t count = 2;
    if (is_intel() && processor_level() == 4)
        names[count++] = "avx512_1";
    if (NATIVE == EM_X86_64)
        names[count++] = "x86_64";
    for (unsigned selection = (1U << count) - 1; selection; selection--) {
        const char *path = "";
        for (size_t i = 0; i < count; i++) {
            if (selection & 1U << (count - 1 - i))
                path = phrase("%s%s/", path, names[i]);
        }
        list_add(subfolders, path);
    }
}

const list *machine_subfolders(void)
{
    static list subfolders;
    if (subfolders.count)
        return &subfolders;
    const char *glibc = gnu_get_libc_version();
    for (int level = processor_level(); level >= 2 && strverscmp(glibc, "2.33") >= 0; level--)
        list_add(&subfolders, phrase("glibc-hwcaps/x86-64-v%d/", level));
    if (strverscmp(glibc, "2.37") < 0)
        add_legacy_subfolders(&subfolders);
    list_add(&subfolders, "");
    return &subfolders;
}

typedef struct {
    table paths;
    const char *subfolder; /* the one whose turn it is */
} cache_index;

static void index_entry(const char *name, const char *path, void *arg)
{
    cache_index *index = arg;
    bool special = strstr(path, "/glibc-hwcaps/");
    if (*index->subfolder ? !strstr(path, index->subfolder) : special)
        return;
    void **paths = table_slot(&index->paths, name);
    if (!*paths)
        *paths = keep(sizeof(list));
    list_add(*paths, path);
}

const list *machine_cached(const char *name)
{
    static cache_index index;
    static const list none;
    if (!index.subfolder) {
        size_t size;
        const unsigned char *bytes = files_map("/etc/ld.so.cache", &size);
        for_each (const char, subfolder, *machine_subfolders()) {
            index.subfolder = subfolder;
            if (bytes && (!*subfolder || starts_with(subfolder, "glibc-hwcaps/")))
                cache_read(bytes, size, index_entry, &index);
        }
    }
    const list *paths = table_get(&index.paths, name);
    return paths ? paths : &none;
}

const char *machine_preloads(void)
{
    static const char *names;
    if (!names) {
        size_t size;
        const char *text = files_map("/etc/ld.so.preload", &size);
        names = phrase("%.*s", (int)size, text ? text : "");
    }
    return names;
}
