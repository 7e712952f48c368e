/*
 * UCP, the interface that Ferrule implements. Include this file, not the parts that it lists.
 *
 * A program makes a context, a worker in it, and an endpoint from that worker to each peer. It
 * starts operations, then calls ucp_worker_progress() until they finish. Callbacks run inside
 * these calls, in the calling thread.
 *
 * Most structures begin with a mask of the members in use. The library touches no other member,
 * so the rest may be left uninitialised, and structures can grow without breaking old binaries.
 */
#ifndef FERRULE_UCP_UCP_H
#define FERRULE_UCP_UCP_H

#include <ucp/api/parts/am.h>
#include <ucp/api/parts/config.h>
#include <ucp/api/parts/context.h>
#include <ucp/api/parts/datatype.h>
#include <ucp/api/parts/endpoint.h>
#include <ucp/api/parts/listener.h>
#include <ucp/api/parts/memory.h>
#include <ucp/api/parts/request.h>
#include <ucp/api/parts/rma.h>
#include <ucp/api/parts/stream.h>
#include <ucp/api/parts/tag.h>
#include <ucp/api/parts/worker.h>
#include <ucp/api/ucp_compat.h>
#include <ucp/api/ucp_version.h>

#endif
