/* A thousand puts or gets as one scatter-gather list. */
#include "blocks.h"
#include "measure.h"

#include <string.h>

typedef struct {
    void *buffers[BLOCKS];
    size_t lengths[BLOCKS];
    uint64_t addresses[BLOCKS];
    ucp_rkey_h keys[BLOCKS];
} list;

static list *make_list(const window *shared, char *buffer)
{
    list *all = scratch(sizeof *all);
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t offset = i * 7919 % BLOCKS * BLOCK;
        all->buffers[i] = buffer + offset;
        all->lengths[i] = BLOCK;
        all->addresses[i] = shared->remote + offset;
        all->keys[i] = shared->rkey;
    }
    return all;
}

/* The list itself need not outlast the call. */
static ucs_status_ptr_t start_list(role *me, direction way, list *all, uint32_t attributes)
{
    ucp_dt_local_sgl_t local = {.field_mask =
                                    UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                .buffers = all->buffers,
                                .lengths = all->lengths};
    ucp_dt_remote_sgl_t remote = {.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  .remote_addrs = all->addresses,
                                  .rkeys = all->keys};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                                                 UCP_OP_ATTR_FIELD_REMOTE | attributes,
                                 .datatype = ucp_dt_make_sgl(),
                                 .remote_datatype = ucp_dt_make_sgl(),
                                 .remote = &remote};
    ucs_status_ptr_t operation =
        way == GET
            ? ucp_get_nbx(me->ep, &local, BLOCKS, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param)
            : ucp_put_nbx(me->ep, &local, BLOCKS, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                          &param);
    memset(all, 0, sizeof *all);
    return operation;
}

TEST(lists_are_put_and_got, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, SIZE);
        for (direction way = PUT; way <= GET; way++) {
            char *buffer = prepare(me, way, &shared, way);
            if (me->rank == ORIGIN) {
                check_status(finish(me, start_list(me, way, make_list(&shared, buffer),
                                                   UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)),
                             UCS_ERR_NO_RESOURCE);
                await(me, start_list(me, way, make_list(&shared, buffer), 0));
                verify(me, way, &shared, buffer, way);
                flush_endpoint(me);
            }
            barrier(me);
            verify(me, way, &shared, buffer, way);
            barrier(me);
        }
        close_window(me, &shared);
    }
}

TEST(a_flush_reports_a_refused_entry_of_an_abandoned_list, APART)
{
    window shared = open_window(me, USER_MEMORY, SIZE), gone = open_window(me, USER_MEMORY, BLOCK);
    check_ok(ucp_mem_unmap(me->context, gone.handle));
    for (direction way = PUT; way <= GET; way++) {
        char *buffer = prepare(me, way, &shared, way);
        if (me->rank == TARGET)
            continue;
        list *all = make_list(&shared, buffer);
        all->keys[BLOCKS / 2] = gone.rkey;
        all->addresses[BLOCKS / 2] = gone.remote;
        abandon(start_list(me, way, all, 0));
        check_status(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)), UCS_ERR_INVALID_ADDR);
        take_line("refused access");
    }
    ucp_rkey_destroy(gone.rkey);
    close_window(me, &shared);
}

TEST(a_list_with_a_bad_entry_needs_nothing_of_its_target, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        list *all = make_list(&shared, scratch(SIZE));
        all->addresses[BLOCKS / 2] = shared.remote + SIZE;
        check_status(finish(me, start_list(me, PUT, all, 0)), UCS_ERR_INVALID_ADDR);
        take_line("outside the remote key's region");
        check_status(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)), UCS_ERR_INVALID_ADDR);
        flush_endpoint(me);
    }
    idle_barrier(me);
    close_window(me, &shared);
}
