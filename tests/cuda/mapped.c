/* Messages from cuMemMap and pool memory, whose descriptors must be lent to the receiver. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "measure.h"
#include "pods.h"

/* Collective. The receiver's buffer is new each time. */
static void pass_range(role *me, char *source, size_t size, uint64_t seed)
{
    if (me->rank == SENDER) {
        char *bytes = malloc(size);
        check(bytes);
        fill_pattern(bytes, size, seed);
        copy_bytes(source, bytes, size);
        free(bytes);
        barrier(me);
        await(me, send_from(me, source, size, TAG));
    } else {
        take_message(me, DEVICE, size, seed);
    }
}

#define check_at_receiver(me, actual, expected) \
    check_equal((me)->rank == RECEIVER ? (actual) : (expected), expected)

TEST(every_shareable_kind_is_copied_once_and_nothing_is_left, SHARING)
{
    forbid_tracing();
    pass_message(me, HOST, HOST, SMALL);
    settle_together(me, 4); /* until one link is left */
    unsigned descriptors = count_descriptors();
    const kind kinds[] = {MAPPED, FABRIC_MAPPED, DOUBLY_SHARED, SHARED_POOL, FABRIC_POOL};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        pass_message(me, kinds[i], kinds[LENGTH(kinds) - 1 - i], MIB);
        pass_message(me, kinds[i], DEVICE, LARGE);
    }
    check_equal(staged(), 0);
    check_at_receiver(me, fake->device_bytes_copied, LENGTH(kinds) * (MIB + LARGE));
    barrier(me);
    close_endpoint(me, me->ep, 0);
    destroy_pools();
    progress_until(me, fake->imports + fake->handles + fake->reservations == 0);
    progress_until(me, count_descriptors() < descriptors); /* that link has gone too */
}

/* As PyTorch's expandable segments are. There are more than fit one parcel. */
TEST(buffer_spans_many_handles_which_are_mapped_once, SHARING)
{
    const size_t granules = FR_PARCEL_EXTENTS + 3;
    char *memory = allocate_unfilled(MAPPED, (granules + 2) * GRANULE);
    char *start = memory + GRANULE + 5;
    const size_t size = granules * GRANULE - 9;
    if (me->rank == SENDER)
        copy_bytes(start, pattern(size, 1), size);
    barrier(me);
    for (int i = 0; i < 2; i++)
        await(me, me->rank == SENDER ? send_from(me, start, size, TAG)
                                     : receive_into(me, start, size, TAG));
    expect_pattern(start, size, 1);
    check_equal(staged(), 0);
    check_at_receiver(me, fake->handles_imported, granules);
    check_equal(fake->handles, 0);
    release(MAPPED, memory);
}

TEST(buffers_that_share_a_handle_do_not_displace_each_other, SHARING)
{
    char *memory = allocate_unfilled(MAPPED, 3 * GRANULE);
    for (int i = 0; i < 6; i++)
        pass_range(me, memory + MIB + i % 2 * GRANULE, GRANULE, i);
    check_at_receiver(me, fake->handles_imported, 4);
    release(MAPPED, memory);
}

TEST(remapped_handle_is_mapped_afresh_and_the_old_one_let_go, SHARING)
{
    char *memory = allocate_unfilled(MAPPED, 2 * GRANULE);
    for (unsigned i = 1; i <= 3; i++) {
        pass_range(me, memory, 2 * GRANULE, i);
        check_at_receiver(me, fake->handles_imported, 2 * i);
        check_at_receiver(me, fake->imports, 2);
        replace_granule(MAPPED, memory + GRANULE);
    }
    check_equal(staged(), 0);
    release(MAPPED, memory);
}

TEST(one_private_handle_has_the_whole_buffer_staged, SHARING)
{
    char *memory = allocate_unfilled(MAPPED, 3 * GRANULE);
    replace_granule(PRIVATE_MAPPED, memory + 2 * GRANULE);
    pass_range(me, memory, 2 * GRANULE, 1);
    check_equal(staged(), 0);
    pass_range(me, memory, 2 * GRANULE + 1, 2);
    check_equal(staged(), 2 * GRANULE + 1);
    if (me->rank == SENDER)
        expect_staging_warning("cuMemCreate with no shareable");
    release(MAPPED, memory);
}

TEST(many_messages_at_once_share_one_loan, SHARING)
{
    char *memory = me->rank == SENDER ? allocate_pattern(MAPPED, GRANULE - KIB, 1) : NULL;
    void *landed[20] = {0};
    ucs_status_ptr_t requests[LENGTH(landed)] = {0};
    for (size_t i = 0; i < LENGTH(landed) && me->rank == RECEIVER; i++) {
        landed[i] = allocate(DEVICE, MIB);
        requests[i] = receive_into(me, landed[i], MIB, TAG);
    }
    barrier(me);
    for (size_t i = 0; i < LENGTH(landed) && me->rank == SENDER; i++)
        requests[i] = send_from(me, memory, MIB, TAG);
    for (size_t i = 0; i < LENGTH(landed); i++)
        await(me, requests[i]);
    for (size_t i = 0; i < LENGTH(landed) && me->rank == RECEIVER; i++) {
        expect_only_pattern(landed[i], MIB, 1);
        release(DEVICE, landed[i]);
    }
    check_equal(staged(), 0);
    check_at_receiver(me, fake->handles_imported, 1);
}

/* The manual has every importer free pooled memory before its exporter does. */
TEST(pool_is_imported_once_and_its_memory_is_not_kept, SHARING)
{
    for (unsigned pools = 1; pools <= 2; pools++) {
        for (int i = 0; i < 3; i++) {
            pass_message(me, SHARED_POOL, DEVICE, LARGE);
            check_equal(fake->imports, 0);
        }
        check_at_receiver(me, fake->handles_imported, pools);
        destroy_pools(); /* the next one is likely to have the same handle */
    }
    check_equal(staged(), 0);
}

TEST(refused_fabric_handle_gives_way_to_a_descriptor, SHARING)
{
    fake->refuse_fabric = true;
    pass_message(me, DOUBLY_SHARED, DEVICE, MIB);
    check_equal(staged(), 0);
    pass_message(me, FABRIC_MAPPED, DEVICE, MIB);
    check_equal(staged(), MIB);
    if (me->rank == RECEIVER)
        expect_staging_warning("(driver error 800)");
    check_equal(fake->handles, 0);
}

TEST(failed_loan_leaves_nothing_and_is_tried_again, SHARING)
{
    char *memory = allocate_unfilled(MAPPED, 2 * GRANULE);
    fake->refuse_exports = true;
    pass_range(me, memory, LARGE, 1);
    if (me->rank == RECEIVER)
        expect_staging_warning("does not export");
    fake->refuse_exports = false;
    fake->refuse_imports = true;
    pass_range(me, memory, LARGE, 2);
    if (me->rank == RECEIVER)
        expect_staging_warning("does not map");
    check_equal(fake->imports + fake->handles, 0);
    check_equal(fake->reservations, 1);
    fake->refuse_imports = false;
    pass_range(me, memory, LARGE, 3);
    check_equal(staged(), 2 * LARGE);
    release(MAPPED, memory);
}

TEST(few_free_descriptors_make_for_smaller_parcels, SHARING)
{
    const size_t size = 12 * GRANULE;
    void *memory = me->rank == SENDER ? allocate_pattern(MAPPED, size, 1) : allocate(DEVICE, size);
    pass_message(me, HOST, HOST, SMALL);
    settle_together(me, 4); /* until no connection is still opening or closing */
    struct rlimit files;
    check(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = count_descriptors() + 8;
    check(setrlimit(RLIMIT_NOFILE, &files) == 0);
    await(me, me->rank == SENDER ? send_from(me, memory, size, TAG)
                                 : receive_into(me, memory, size, TAG));
    expect_only_pattern(memory, size, 1);
    check_equal(staged(), 0);
}

TEST(descriptors_that_cannot_be_passed_are_named, SHARING)
{
    pass_message(me, HOST, HOST, SMALL);
    if (me->rank == SENDER)
        refuse_system_call(SYS_connect, EACCES);
    for (int i = 0; i < 2; i++)
        pass_message(me, MAPPED, DEVICE, LARGE);
    check_equal(staged(), 2 * LARGE);
    if (me->rank == RECEIVER)
        expect_staging_warning("descriptors cannot be passed");
}

static bool has_mailbox(void)
{
    static const char prefix[] = "\0ferrule+";
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_un name = {0};
        if (getsockname(fd, (void *)&name, &(socklen_t){sizeof name}) == 0 &&
            name.sun_family == AF_UNIX && memcmp(name.sun_path, prefix, sizeof prefix - 1) == 0)
            return true;
    }
    return false;
}

TEST(sender_dies_before_it_lends, SHARING, .peer_errors = true)
{
    void *memory = allocate(MAPPED, LARGE);
    pass_message(me, HOST, HOST, SMALL);
    settle_together(me, 4); /* until no connection is still opening or closing */
    unsigned descriptors = count_descriptors(), queries = fake->handle_queries;
    ucs_status_ptr_t request = me->rank == SENDER ? send_from(me, memory, LARGE, TAG)
                                                  : receive_into(me, memory, LARGE, TAG);
    if (me->rank == SENDER) {
        idle_barrier(me);
        idle_barrier(me);
        progress_until(me, fake->handle_queries != queries); /* it has been exported */
        idle_barrier(me);
        idle_barrier(me);
        kill_role(SENDER);
    }
    idle_barrier(me);
    progress_for(me, 0.1);
    idle_barrier(me);
    idle_barrier(me);
    progress_until(me, has_mailbox());
    idle_barrier(me);
    check(finish(me, request) != UCS_OK);
    check(!has_mailbox() && count_descriptors() <= descriptors);
    release(MAPPED, memory);
    take_output(); /* the loss of the peer */
}

/* Neither a mapping made by hand nor an imported pool ends with its context. */
TEST(imports_are_given_back_after_a_reset, SHARING)
{
    pass_message(me, MAPPED, DEVICE, LARGE);
    pass_message(me, SHARED_POOL, DEVICE, LARGE);
    destroy_pools();
    barrier(me);
    check_equal(cuda.cuDevicePrimaryCtxReset_v2(me->rank), CUDA_OK);
    shut_down(me);
    check_equal(fake->imports + fake->handles + fake->reservations, 0);
}

TEST(pods_that_share_only_a_folder, PODS)
{
    const char *folder = become_pods(me);
    pass_message(me, MAPPED, DEVICE, LARGE);
    pass_message(me, SHARED_POOL, DEVICE, LARGE);
    check_equal(staged(), 0);
    leave_pods(me, folder);
}
