/* One message whose length does not fit in 32 bits. */
#include "messages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SIZE (4096 * MIB + 3 * MIB + 1)

/* Only the start of each stripe is written, so the sender's buffer needs next to no memory. */
enum {
    STRIPE = 1 << 20,
    STAMP = 64
};

static size_t available_memory(void)
{
    static const char label[] = "MemAvailable:";
    FILE *file = fopen("/proc/meminfo", "re");
    check(file);
    size_t kibibytes = 0;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            kibibytes = strtoul(line + strlen(label), NULL, 10);
    fclose(file);
    return kibibytes * KIB;
}

static void require_memory(role *me)
{
    if (me->rank == SENDER && available_memory() < SIZE + SIZE / 2)
        skip_test("this test needs 6 GiB of free memory");
}

static size_t stamp_size(size_t offset)
{
    return SIZE - offset < STAMP ? SIZE - offset : STAMP;
}

TEST(over_four_gibibytes, .setup = require_memory, .seconds = 300)
{
    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    check(buffer != MAP_FAILED);
    madvise(buffer, SIZE, me->rank == SENDER ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);

    if (me->rank == SENDER) {
        for (size_t offset = 0; offset < SIZE; offset += STRIPE)
            fill_pattern(buffer + offset, stamp_size(offset), offset);
        await(me, ucp_tag_send_nbx(me->ep, buffer, SIZE, TAG, &no_options));
    } else {
        check_equal(await_arrival(me, TAG).length, SIZE);
        completion done;
        ucp_request_param_t param = record_receive(&done);
        await(me, ucp_tag_recv_nbx(me->worker, buffer, SIZE, TAG, EXACT, &param));
        check_equal(done.info.length, SIZE);
        for (size_t offset = 0; offset < SIZE; offset += STRIPE)
            check_pattern(buffer + offset, stamp_size(offset), offset);
    }
    munmap(buffer, SIZE);
}
