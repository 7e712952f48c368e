#include "base/hash.h"

#include <stdlib.h>

bool fr_hash_reset(fr_hash *hash, size_t entries)
{
    size_t size = 16;
    while (size < 2 * entries)
        size *= 2;
    fr_list *chains = malloc(size * sizeof *chains);
    if (!chains)
        return false;
    for (size_t i = 0; i < size; i++)
        fr_list_init(&chains[i]);
    free(hash->chains);
    *hash = (fr_hash){.chains = chains, .size = size};
    return true;
}

void fr_hash_fini(fr_hash *hash)
{
    free(hash->chains);
    *hash = (fr_hash){0};
}
