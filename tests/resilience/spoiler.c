/* The real ofi module, except that a receive fails when the test asks. It serves one worker. */
#include "spoiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <ferrule/ferrule.h>
#include <ferrule/module.h>

#include "transport/ofi/fabric.h"

FERRULE_MODULE_STAMP(FR_FABRIC_INTERFACE);

enum {
    MOST_RECEIVES = 4096,
    LONG_PACKET = 1000
};

__attribute__((visibility("default"))) spoiler_order spoiling;

static const fr_fabric_ops *real;
static fr_fabric_completion receives[MOST_RECEIVES]; /* the latest of each buffer */
static fr_fabric_completion *withheld;

static fr_fabric_completion *find_receive(const fr_fabric_context *context)
{
    for (fr_fabric_completion *at = receives; at < receives + MOST_RECEIVES; at++)
        if (at->context == context)
            return at;
    return NULL;
}

static int receive(fr_fabric *fabric, const fr_fabric_operation *operation)
{
    fr_fabric_completion *known = find_receive(operation->context);
    if (known && spoiling == SPOIL_EMPTY_RECEIVE) {
        spoiling = SPOIL_NOTHING;
        withheld = known;
        return 0;
    }
    if (!known && (known = find_receive(NULL)))
        known->context = operation->context;
    return real->receive(fabric, operation);
}

static unsigned poll_fabric(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most)
{
    if (withheld) {
        completions[0] = (fr_fabric_completion){withheld->context, withheld->length, -ECANCELED};
        withheld = NULL;
        return 1;
    }
    unsigned count = real->poll(fabric, completions, most);
    for (fr_fabric_completion *at = completions; at < completions + count; at++) {
        fr_fabric_completion *known = find_receive(at->context);
        if (!known)
            continue;
        *known = *at;
        if (spoiling == SPOIL_FULL_RECEIVE && at->length >= LONG_PACKET) {
            spoiling = SPOIL_NOTHING;
            at->error = -EIO;
        }
    }
    return count;
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    static fr_fabric_ops ops;
    void *module = dlopen(REAL_MODULE, RTLD_NOW);
    __typeof__(ferrule_module_entry) *entry = module ? dlsym(module, "ferrule_module_entry") : NULL;
    real = entry ? entry(host) : NULL;
    if (!real)
        return NULL;
    ops = *real;
    ops.receive = receive;
    ops.poll = poll_fabric;
    return &ops;
}
