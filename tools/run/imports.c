/* What a program takes from shared libraries, as far as its table of dynamic names shows. */
#include "run.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_section(int fd, const ElfW(Ehdr) * file, size_t index, ElfW(Shdr) * section)
{
    return pread(fd, section, sizeof *section, (off_t)(file->e_shoff + index * sizeof *section)) ==
           sizeof *section;
}

static bool find_names(int fd, ElfW(Shdr) * names)
{
    ElfW(Ehdr) file;
    if (pread(fd, &file, sizeof file, 0) != sizeof file ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_shentsize != sizeof *names)
        return false;
    ElfW(Shdr) section;
    for (size_t i = 0; i < file.e_shnum && read_section(fd, &file, i, &section); i++) {
        if (section.sh_type == SHT_DYNSYM)
            return read_section(fd, &file, section.sh_link, names);
    }
    return false;
}

bool imports_mention(const char *path, const char *text)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ElfW(Shdr) section;
    char *names = find_names(fd, &section) ? malloc(section.sh_size) : NULL;
    ssize_t length = names ? pread(fd, names, section.sh_size, (off_t)section.sh_offset) : 0;
    bool found = length > 0 && memmem(names, (size_t)length, text, strlen(text));
    free(names);
    close(fd);
    return found;
}
