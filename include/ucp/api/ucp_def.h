/* Programs include this for UCP's handles and callback types, which <ucp/api/ucp.h> has. */
#ifndef FERRULE_UCP_UCP_DEF_H
#define FERRULE_UCP_UCP_DEF_H

#include <ucp/api/ucp.h>

#endif
