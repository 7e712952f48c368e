/*
 * Pools of objects of one size, which grow by chunks and shrink only when destroyed. The client
 * does any locking. The layouts are UCX's since 1.14: UCC finds a pool through the word in front of
 * an object, and reads `ops` from a pool's data.
 */
#ifndef FR_COMPANIONS_UCS_POOL_H
#define FR_COMPANIONS_UCS_POOL_H

#include <ucs/type/status.h>

FERRULE_BEGIN_EXPORTS

typedef struct ucs_mpool ucs_mpool_t;

/* The word in front of each object. */
typedef union ucs_mpool_elem {
    union ucs_mpool_elem *next; /* while it is free */
    ucs_mpool_t *mpool;         /* while it is in use */
} ucs_mpool_elem_t;

/* The start of each chunk. */
typedef struct ucs_mpool_chunk {
    struct ucs_mpool_chunk *next;
    void *elems;
    unsigned num_elems;
} ucs_mpool_chunk_t;

/* The client owns this, and it must outlive the pool. Only the first two are required. */
typedef struct {
    /* It may supply more than it was asked for, and then raises `size`. */
    ucs_status_t (*chunk_alloc)(ucs_mpool_t *pool, size_t *size, void **chunk);
    void (*chunk_release)(ucs_mpool_t *pool, void *chunk);
    /* These run once for an object, so what they set up lasts from one use to the next. */
    void (*obj_init)(ucs_mpool_t *pool, void *object, void *chunk);
    void (*obj_cleanup)(ucs_mpool_t *pool, void *object);
    void (*obj_str)(ucs_mpool_t *pool, void *object, void *buffer); /* unused */
} ucs_mpool_ops_t;

typedef struct {
    size_t priv_size; /* bytes for the client, after the pool's data */
    size_t elem_size;
    size_t align_offset; /* the byte of each object that is aligned */
    size_t alignment;    /* a power of two */
    int malloc_safe;     /* unused, since Ferrule has no hooks that could call a pool */
    unsigned elems_per_chunk;
    size_t max_chunk_size;
    unsigned max_elems; /* UINT_MAX for no limit */
    double grow_factor; /* how many times larger each chunk is than the one before */
    const ucs_mpool_ops_t *ops;
    const char *name;
} ucs_mpool_params_t;

/* The size and the offset here count the word in front of an object. */
typedef struct {
    size_t elem_size;
    size_t alignment;
    size_t align_offset;
    double grow_factor;
    size_t max_chunk_size;
    unsigned elems_per_chunk; /* for the next chunk */
    unsigned quota;           /* how many more objects may be made */
    int malloc_safe;
    ucs_mpool_elem_t *tail; /* unused */
    ucs_mpool_chunk_t *chunks;
    const ucs_mpool_ops_t *ops;
    char *name;
} ucs_mpool_data_t;

struct ucs_mpool {
    ucs_mpool_elem_t *freelist;
    ucs_mpool_data_t *data;
};

void ucs_mpool_params_reset(ucs_mpool_params_t *params);
ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *pool);

/* Frees every chunk. Objects still in use get no obj_cleanup, and a warning if `leak_check`. */
void ucs_mpool_cleanup(ucs_mpool_t *pool, int leak_check);

/* Null if the pool is at its limit, which is not logged, or if it cannot get a chunk. */
void *ucs_mpool_get(ucs_mpool_t *pool);
void ucs_mpool_put(void *object);

/* A chunk_alloc and a chunk_release. They use the heap, as UCX's do without reserved huge pages. */
ucs_status_t ucs_mpool_hugetlb_malloc(ucs_mpool_t *pool, size_t *size, void **chunk);
void ucs_mpool_hugetlb_free(ucs_mpool_t *pool, void *chunk);

FERRULE_END_EXPORTS

#endif
