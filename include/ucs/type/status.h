/* How calls report their outcome. */
#ifndef FERRULE_UCS_TYPE_STATUS_H
#define FERRULE_UCS_TYPE_STATUS_H

#include <ucs/sys/compiler_def.h>

FERRULE_BEGIN_EXPORTS

/* One signed byte. Errors are negative. */
typedef enum UCS_S_PACKED {
    UCS_OK = 0,
    UCS_INPROGRESS = 1, /* started, and will finish during a later progress call */

    UCS_ERR_NO_MESSAGE = -1,
    UCS_ERR_NO_RESOURCE = -2, /* not now; a later attempt may succeed */
    UCS_ERR_IO_ERROR = -3,
    UCS_ERR_NO_MEMORY = -4,
    UCS_ERR_INVALID_PARAM = -5,
    UCS_ERR_UNREACHABLE = -6,
    UCS_ERR_INVALID_ADDR = -7,
    UCS_ERR_NOT_IMPLEMENTED = -8,
    UCS_ERR_MESSAGE_TRUNCATED = -9,
    UCS_ERR_NO_PROGRESS = -10,
    UCS_ERR_BUFFER_TOO_SMALL = -11,
    UCS_ERR_NO_ELEM = -12,
    UCS_ERR_SOME_CONNECTS_FAILED = -13,
    UCS_ERR_NO_DEVICE = -14,
    UCS_ERR_BUSY = -15,
    UCS_ERR_CANCELED = -16,
    UCS_ERR_SHMEM_SEGMENT = -17,
    UCS_ERR_ALREADY_EXISTS = -18,
    UCS_ERR_OUT_OF_RANGE = -19,
    UCS_ERR_TIMED_OUT = -20,
    UCS_ERR_EXCEEDS_LIMIT = -21,
    UCS_ERR_UNSUPPORTED = -22,
    UCS_ERR_REJECTED = -23,
    UCS_ERR_NOT_CONNECTED = -24,
    UCS_ERR_CONNECTION_RESET = -25,

    /* Two reserved ranges, each counting downwards. */
    UCS_ERR_FIRST_LINK_FAILURE = -40,
    UCS_ERR_LAST_LINK_FAILURE = -59,
    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
    UCS_ERR_ENDPOINT_TIMEOUT = -80,
    UCS_ERR_LAST_ENDPOINT_FAILURE = -89,

    UCS_ERR_LAST = -100
} ucs_status_t;

#define UCS_STATUS_IS_ERR(status) ((status) < UCS_OK)
#define UCS_IS_LINK_ERROR(status) \
    (UCS_ERR_LAST_LINK_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_LINK_FAILURE)
#define UCS_IS_ENDPOINT_ERROR(status) \
    (UCS_ERR_LAST_ENDPOINT_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_ENDPOINT_FAILURE)

/*
 * The result of starting an operation, which is one of three things:
 *   null              it has already succeeded, and no callback will run;
 *   UCS_PTR_IS_ERR    it has failed, and UCS_PTR_STATUS says why;
 *   UCS_PTR_IS_PTR    it is under way, and this is its request.
 * Errors take the hundred highest addresses. Each macro but UCS_PTR_STATUS reads its argument once.
 */
typedef void *ucs_status_ptr_t;

#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(intptr_t)(status))
#define UCS_PTR_RAW_STATUS(result) ((ucs_status_t)(intptr_t)(result))
#define UCS_PTR_IS_ERR(result) (~(uintptr_t)(result) < (uintptr_t)(-UCS_ERR_LAST))
#define UCS_PTR_IS_PTR(result) ((uintptr_t)(result) + (-UCS_ERR_LAST) > (uintptr_t)(-UCS_ERR_LAST))
#define UCS_PTR_STATUS(result) \
    (UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(result))

/* A few words for any value, known or not. The caller does not free them. */
const char *ucs_status_string(ucs_status_t status);

FERRULE_END_EXPORTS

#endif
