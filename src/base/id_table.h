/*
 * Ids for objects that a peer refers to, so that no pointer travels on the wire.
 *
 * An id holds a slot's index and generation, so a stale or forged one finds nothing.
 */
#ifndef FR_BASE_ID_TABLE_H
#define FR_BASE_ID_TABLE_H

#include <stdint.h>

/* All zeros is an empty table. */
typedef struct {
    struct fr_id_slot *slots;
    uint32_t size;
    uint32_t first_free; /* equals `size` when all are taken */
} fr_id_table;

/* Returns zero, which is never an id, if memory has run out. */
uint64_t fr_id_add(fr_id_table *table, void *object);
void *fr_id_find(const fr_id_table *table, uint64_t id);
void fr_id_remove(fr_id_table *table, uint64_t id);
void fr_id_table_fini(fr_id_table *table);

#endif
