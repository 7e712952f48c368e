/*
 * Figures taken once a connection has carried large messages for a while, since that is when TCP
 * has found the pace of its path, and a library has opened whatever else it will use.
 *
 * steady WARM_UP_MS RUN_MS OPTION...: the seconds for each message of a test of `ferrule perf`.
 * after-large WARM_UP_MS RUN_MS [-e]: the latency of eight bytes, after large messages both ways.
 */
#include "scenario.h"

#include "perf/loops.h"
#include "perf/trial.h"

enum {
    LARGE = 1 << 20,
    LARGE_TAG = 1,
    FEWEST = 2,
};

typedef void traffic(perf_lane *lane, uint64_t count);

static double seconds_at(const bench_end *end, int index)
{
    return (double)bench_number(end, index) / 1e3;
}

/* Only the client's clock counts, so it tells the server how many messages come next. */
static uint64_t agree(const bench_end *end, const perf_lane *lane, uint64_t count)
{
    bench_meet(end, lane->worker);
    if (end->is_client)
        perf_control_send(end->control, &count, sizeof count);
    else
        perf_control_receive(end->control, &count, sizeof count);
    return count;
}

static double time_each(perf_lane *lane, traffic *run, uint64_t count)
{
    double start = bench_now();
    run(lane, count);
    return (bench_now() - start) / (double)count;
}

/* Returns the seconds that each took in the last of its ever longer runs. */
static double warm_up(const bench_end *end, perf_lane *lane, traffic *run, double seconds)
{
    double until = bench_now() + seconds, each = 0;
    for (uint64_t count = agree(end, lane, FEWEST); count > 0; count = agree(end, lane, count)) {
        each = time_each(lane, run, count);
        double fitting = (until - bench_now()) / each;
        if (fitting < (double)count / 2)
            count = 0;
        else
            count = fitting > 4.0 * (double)count ? 4 * count : (uint64_t)fitting + 1;
    }
    return each;
}

static void run_test(perf_lane *lane, uint64_t count)
{
    perf_loop(lane, count);
}

static double measure(const bench_end *end, perf_lane *lane, double warm_up_seconds)
{
    double fitting = seconds_at(end, 2) / warm_up(end, lane, run_test, warm_up_seconds);
    return time_each(lane, run_test, agree(end, lane, FEWEST + (uint64_t)fitting));
}

static void play_steady(perf_lane *lane, void *arg)
{
    const bench_end *end = arg;
    bench_report(end, measure(end, lane, seconds_at(end, 1)), lane);
}

void bench_steady(const bench_end *end)
{
    bench_end own = *end;
    perf_params params;
    perf_error error;
    perf_params_init(&params);
    bench_number(end, 2); /* the options follow it, so it stands where a line has its name */
    if (!perf_options_parse_line(&params, end->argc - 2, end->argv + 2, &error) ||
        !perf_params_settle(&params, &error))
        perf_fail("%s", error.text);
    perf_trial_play(&params, end->is_client ? PERF_CLIENT : PERF_SERVER, end->control, &end->cpus,
                    play_steady, &own);
}

static void exchange_large(perf_lane *lane, uint64_t count)
{
    static char out[LARGE], in[LARGE];
    for (uint64_t i = 0; i < count; i++) {
        ucs_status_ptr_t receive =
            ucp_tag_recv_nbx(lane->worker, in, LARGE, LARGE_TAG, UINT64_MAX, &bench_plain);
        perf_lane_wait(lane, ucp_tag_send_nbx(lane->ep, out, LARGE, LARGE_TAG, &bench_plain),
                       "send");
        perf_lane_wait(lane, receive, "receive");
    }
}

void bench_after_large(const bench_end *end)
{
    perf_lane *lane = bench_open_lane(
        end, end->argc > 3 && bench_word_is(end, 3, "-e") ? PERF_ERROR_HANDLING : 0);
    warm_up(end, lane, exchange_large, seconds_at(end, 1));
    bench_report(end, measure(end, lane, seconds_at(end, 2) / 10) / 2, lane);
    bench_close_lane(end, lane);
}
