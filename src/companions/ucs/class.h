/*
 * Classes with single inheritance. A client's macros define them and run their constructors, and
 * leave allocation and destruction to these functions. The layout is UCX's.
 */
#ifndef FR_COMPANIONS_UCS_CLASS_H
#define FR_COMPANIONS_UCS_CLASS_H

#include <ucs/type/status.h>

FERRULE_BEGIN_EXPORTS

typedef struct ucs_class {
    const char *name;
    size_t size;
    struct ucs_class *superclass;
    ucs_status_t (*init)(void *object, ...);
    void (*cleanup)(void *object);
} ucs_class_t;

/* The root of every chain of classes. */
extern ucs_class_t void_class;

void *ucs_class_malloc(ucs_class_t *class);
void ucs_class_free(void *object);

/*
 * Runs destructors from `class` towards the root. After a constructor has failed, `constructed`
 * says how many classes, counting from the root and including it, need theirs. It is -1 for all.
 */
void ucs_class_call_cleanup_chain(ucs_class_t *class, void *object, int constructed);

/* Logs an error unless there is an object exactly when its constructor succeeded. */
void ucs_class_check_new_func_result(ucs_status_t status, void *object);

FERRULE_END_EXPORTS

#endif
