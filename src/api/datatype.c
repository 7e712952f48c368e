#include <stdlib.h>

#include "api/call.h"

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    FR_REQUIRE(ops && ops->packed_size && datatype_p,
               "a generic datatype needs its functions, and packed_size among them");
    fr_generic_type *type = malloc(sizeof *type);
    if (!type)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a datatype");
    *type = (fr_generic_type){*ops, context}; /* MPICH's table is on its stack */
    *datatype_p = (uintptr_t)type | UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC)
        free(fr_generic_type_of(datatype));
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE))
        return UCS_OK;
    size_t count = FR_FIELD(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count, 1);
    if (fr_datatype_is_contiguous(datatype)) {
        attr->packed_size = count * (datatype >> UCP_DATATYPE_SHIFT);
        return UCS_OK;
    }
    FR_REQUIRE(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER,
               "the size of a vector or a generic datatype needs UCP_DATATYPE_ATTR_FIELD_BUFFER");
    fr_cursor cursor;
    ucs_status_t status = fr_cursor_open(&cursor, attr->buffer, count, datatype, false);
    attr->packed_size = cursor.length;
    fr_cursor_close(&cursor);
    return status;
}
