/* startup: seconds from ucp_init, called by both ends at once, until a message has arrived. */
#include "scenario.h"

void bench_startup(const bench_end *end)
{
    bench_meet(end, NULL);
    double start = bench_now();
    perf_lane *lane = bench_open_lane(end, 0);
    perf_operation operation = end->is_client ? lane->test->receive : lane->test->send;
    perf_lane_wait(lane, operation(lane, end->is_client ? lane->in.slots : lane->out.slots),
                   "pass the first message");
    bench_report(end, bench_now() - start, lane);
    bench_close_lane(end, lane);
}
