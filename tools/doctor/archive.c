#include "archive.h"

#include <elf.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "store.h"

#define MIB (UINT64_C(1) << 20)

/* Real wheels expand about fourfold. */
#define LARGEST_RATIO 100
#define ALWAYS_ALLOWED (64 * MIB)
#define NEVER_ALLOWED (8192 * MIB)

static char reason[PATH_MAX + 128];

typedef struct {
    char name[PATH_MAX];
    unz_file_info64 info;
} member;

static const char *blame(const member *one, const char *fault)
{
    snprintf(reason, sizeof reason, "its member %s %s", one->name, fault);
    return reason;
}

static bool describe(unzFile archive, member *one)
{
    one->name[0] = '\0';
    return unzGetCurrentFileInfo64(archive, &one->info, one->name, sizeof one->name, NULL, 0, NULL,
                                   0) == UNZ_OK &&
           one->info.size_filename < sizeof one->name;
}

static bool escapes(const char *name)
{
    return matches_any("/* .. ../* */.. */../*", name);
}

/* Looks only at the directory, so that a bad archive is refused before anything is inflated. */
static const char *survey(unzFile archive, uint64_t archive_size)
{
    uint64_t limit = ALWAYS_ALLOWED + LARGEST_RATIO * archive_size, total = 0;
    limit = limit < NEVER_ALLOWED ? limit : NEVER_ALLOWED;
    int status = unzGoToFirstFile(archive);
    for (member one; status == UNZ_OK && describe(archive, &one);
         status = unzGoToNextFile(archive)) {
        if (escapes(one.name))
            return blame(&one, "would land outside the wheel's folder");
        if (one.info.uncompressed_size > limit - total)
            return "it expands past the limit, which is 64 MiB plus 100 times its size, or 8 GiB";
        total += one.info.uncompressed_size;
    }
    return status == UNZ_END_OF_LIST_OF_FILE ? NULL : "its directory is damaged";
}

static bool read_exactly(unzFile archive, char *into, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t rest = size - done;
        int got = unzReadCurrentFile(archive, into + done, (unsigned)(rest < MIB ? rest : MIB));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

static const char *read_member(unzFile archive, const member *one, member_visitor *visit, void *arg)
{
    size_t size = one->info.uncompressed_size;
    char start[SELFMAG], *bytes = NULL;
    if (size >= sizeof start) {
        bool sound = unzOpenCurrentFile(archive) == UNZ_OK && read_exactly(archive, start, SELFMAG);
        if (sound && (memcmp(start, ELFMAG, SELFMAG) == 0 ||
                      matches_any("*.dist-info/METADATA", one->name))) {
            bytes = memcpy(allocate(size + 1, 1), start, SELFMAG);
            sound = read_exactly(archive, bytes + SELFMAG, size - SELFMAG);
        }
        if (unzCloseCurrentFile(archive) != UNZ_OK || !sound) {
            free(bytes);
            return blame(one, "is damaged, encrypted or compressed in an unknown way");
        }
    }
    visit(one->name, bytes, size, arg);
    return NULL;
}

const char *archive_read(const char *path, member_visitor *visit, void *arg)
{
    struct stat file;
    unzFile archive = stat(path, &file) == 0 ? unzOpen64(path) : NULL;
    if (!archive)
        return "it is not a whole zip archive";
    const char *fault = survey(archive, (uint64_t)file.st_size);
    member one;
    for (int status = unzGoToFirstFile(archive);
         !fault && status == UNZ_OK && describe(archive, &one); status = unzGoToNextFile(archive))
        fault = read_member(archive, &one, visit, arg);
    unzClose(archive);
    return fault;
}
