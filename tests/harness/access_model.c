#include "access_model.h"

#include <stdlib.h>
#include <string.h>

static size_t random_size(uint64_t *random)
{
    static const size_t limits[] = {16, 16, 9 * KIB, 40 * KIB, 200 * KIB};
    return 1 + random_below(random, limits[random_below(random, LENGTH(limits))]);
}

static ucs_status_ptr_t start_add(role *me, const window *to, size_t offset, const uint64_t *amount)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                 .datatype = ucp_dt_make_contig(sizeof *amount)};
    return ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, amount, 1, to->remote + offset, to->rkey,
                             &param);
}

void check_random_accesses(role *me, bool fenced)
{
    enum {
        ROUNDS = 6,
        STEPS = 150
    };
    const size_t size = 256 * KIB;
    static const uint64_t amount = 0x0101010101010101;
    window shared = open_window(me, USER_MEMORY, size);
    char *model = blank(size);
    uint64_t random = 1 + (uint64_t)me->rank;
    for (int round = 0; round < ROUNDS; round++) {
        struct {
            char *buffer, *expected;
            size_t length;
        } steps[STEPS] = {0};
        for (int i = 0; i < STEPS; i++) {
            size_t length = steps[i].length = random_size(&random);
            size_t offset = random_below(&random, size - length);
            char *buffer = steps[i].buffer = malloc(length);
            uint64_t choice = random_below(&random, 20);
            if (choice == 0) {
                abandon(start_add(me, &shared, offset & ~(size_t)7, &amount));
                ((uint64_t *)model)[offset / 8] += amount;
            } else if (choice < 10) {
                steps[i].expected = memcpy(malloc(length), model + offset, length);
                abandon(start_get(me, &shared, offset, buffer, length));
            } else {
                fill_pattern(buffer, length, random);
                memcpy(model + offset, buffer, length);
                abandon(start_put(me, &shared, offset, buffer, length));
            }
            if (fenced)
                check_ok(ucp_worker_fence(me->worker));
            if (random_below(&random, 16) == 0)
                progress(me);
        }
        flush_endpoint(me);
        for (int i = 0; i < STEPS; i++) {
            note("round %d, step %d", round, i);
            check(!steps[i].expected ||
                  memcmp(steps[i].buffer, steps[i].expected, steps[i].length) == 0);
            free(steps[i].buffer);
            free(steps[i].expected);
        }
    }
    char *outcome = blank(size);
    await(me, start_get(me, &shared, 0, outcome, size));
    check(memcmp(outcome, model, size) == 0);
    close_window(me, &shared);
}
