#include "companions/ucs/class.h"

#include "companions/report.h"

#include <stdlib.h>

ucs_class_t void_class = {.name = "void"};

void *ucs_class_malloc(ucs_class_t *class)
{
    return calloc(1, class->size);
}

void ucs_class_free(void *object)
{
    free(object);
}

void ucs_class_call_cleanup_chain(ucs_class_t *class, void *object, int constructed)
{
    int depth = 0;
    for (const ucs_class_t *at = class; at; at = at->superclass)
        depth++;
    for (const ucs_class_t *at = class; at; at = at->superclass, depth--) {
        if (at->cleanup && (constructed < 0 || depth <= constructed))
            at->cleanup(object);
    }
}

void ucs_class_check_new_func_result(ucs_status_t status, void *object)
{
    if ((status == UCS_OK) != (object != NULL))
        fr_report(UCS_LOG_LEVEL_ERROR, "a constructor returned '%s' with the object %p",
                  ucs_status_string(status), object);
}
