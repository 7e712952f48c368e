#include "base/id_table.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/compiler.h"

struct fr_id_slot {
    void *object;
    uint32_t generation; /* never zero */
    uint32_t next_free;
};

static bool grow(fr_id_table *table)
{
    uint32_t size = table->size ? 2 * table->size : 64;
    struct fr_id_slot *slots = size ? realloc(table->slots, size * sizeof *slots) : NULL;
    if (!slots)
        return false;
    for (uint32_t i = table->size; i < size; i++)
        slots[i] = (struct fr_id_slot){.generation = 1, .next_free = i + 1};
    table->slots = slots;
    table->size = size;
    return true;
}

uint64_t fr_id_add(fr_id_table *table, void *object)
{
    if (table->first_free == table->size && !grow(table))
        return 0;
    uint32_t index = table->first_free;
    struct fr_id_slot *slot = &table->slots[index];
    table->first_free = slot->next_free;
    slot->object = object;
    return (uint64_t)slot->generation << 32 | index;
}

void *fr_id_find(const fr_id_table *table, uint64_t id)
{
    uint32_t index = (uint32_t)id;
    if (index >= table->size || table->slots[index].generation != id >> 32)
        return NULL;
    return table->slots[index].object;
}

void fr_id_remove(fr_id_table *table, uint64_t id)
{
    fr_assert(fr_id_find(table, id));
    struct fr_id_slot *slot = &table->slots[(uint32_t)id];
    slot->object = NULL;
    slot->generation = slot->generation == UINT32_MAX ? 1 : slot->generation + 1;
    slot->next_free = table->first_free;
    table->first_free = (uint32_t)id;
}

void fr_id_table_fini(fr_id_table *table)
{
    free(table->slots);
    *table = (fr_id_table){0};
}
