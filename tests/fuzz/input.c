#include "input.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct {
    const char *folder;
    unsigned count;
    FILE *file, *option;
} seeds;

input take_part(input *in, size_t length)
{
    input part = {in->at, length < in->left ? length : in->left};
    in->at += part.left;
    in->left -= part.left;
    return part;
}

void take(input *in, void *to, size_t length)
{
    input part = take_part(in, length);
    memset(to, 0, length);
    memcpy(to, part.at, part.left);
}

uint8_t take_byte(input *in)
{
    uint8_t byte;
    take(in, &byte, 1);
    return byte;
}

void seed_add(const void *bytes, size_t length)
{
    if (!seeds.file) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%u", seeds.folder, seeds.count);
        fprintf(seeds.option, "%s%s", seeds.count++ ? "," : "-seed_inputs=", path);
        seeds.file = fopen(path, "w");
    }
    require(seeds.file && fwrite(bytes, 1, length, seeds.file) == length);
}

void seed_add_byte(unsigned byte)
{
    seed_add(&(uint8_t){(uint8_t)byte}, 1);
}

void seed_end(void)
{
    require(fclose(seeds.file) == 0);
    seeds.file = NULL;
}

char *sow(const char *folder)
{
    static char *option;
    static size_t length;
    require(mkdir(folder, 0777) == 0 || errno == EEXIST);
    seeds.folder = folder;
    seeds.option = open_memstream(&option, &length);
    write_seeds();
    fclose(seeds.option);
    return option;
}

void broken(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false\n", file, line, condition);
    abort();
}
