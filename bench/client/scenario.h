/*
 * What the benchmark can measure. Two pinned processes play each scenario in step, and the client
 * then prints one figure. All but the floors use UCP, through its public interface alone.
 */
#ifndef FERRULE_BENCH_SCENARIO_H
#define FERRULE_BENCH_SCENARIO_H

#include "perf/control.h"
#include "perf/fail.h"
#include "perf/lane.h"
#include "perf/options.h"

/* One of the two processes. */
typedef struct {
    bool is_client;
    int control;
    perf_cpus cpus;
    int argc; /* the scenario's name and arguments */
    char **argv;
} bench_end;

/* matching.c */
void bench_matching(const bench_end *end);

/* startup.c */
void bench_startup(const bench_end *end);

/* wake_up.c */
void bench_wake_up(const bench_end *end);

/* threads.c */
void bench_shared_worker(const bench_end *end);

/* scale.c */
void bench_unused_endpoints(const bench_end *end);
void bench_silent_peers(const bench_end *end);

/* crowd.c */
void bench_silent_peer(const bench_end *end);
void bench_in_turn(const bench_end *end);
void bench_idle(const bench_end *end);

/* all_to_all.c */
void bench_all_to_all(const bench_end *end);

/* steady.c */
void bench_steady(const bench_end *end);
void bench_after_large(const bench_end *end);

/* pause.c */
void bench_pause(const bench_end *end);

/* floor_memory.c, floor_tcp.c */
void bench_floor_ring(const bench_end *end);
void bench_floor_cell(const bench_end *end);
void bench_floor_halves(const bench_end *end);
void bench_floor_tcp(const bench_end *end);

/* What they share: common.c */

const char *bench_word(const bench_end *end, int index);
bool bench_word_is(const bench_end *end, int index, const char *word);
uint64_t bench_number(const bench_end *end, int index);

/* In seconds, on a clock that all processes share. */
double bench_now(void);

/* Takes the CPU at this place in the list, wrapping round. */
void bench_pin(const perf_cpus *cpus, size_t index);

/* Fails with errno's text unless `succeeded`. `action` completes "cannot ...". */
void bench_require(bool succeeded, const char *action);

/* Waits for the other end, serving `worker` meanwhile if there is one. */
void bench_meet(const bench_end *end, ucp_worker_h worker);

ucp_context_h bench_create_context(uint64_t features);
ucp_worker_h bench_create_worker(ucp_context_h context, ucs_thread_mode_t mode);
ucp_ep_h bench_connect(ucp_worker_h worker, const void *address);

/* Returns the other end's address, to be freed. */
void *bench_swap_addresses(const bench_end *end, ucp_worker_h worker);

/* A context, a worker and an endpoint to the other end, set for a bounce of eight bytes. */
perf_lane *bench_open_lane(const bench_end *end, uint64_t flags);
void bench_close_lane(const bench_end *end, perf_lane *lane);

/* Prints the figure, and the transports of `lane` if there is one. Only the client's counts. */
void bench_report(const bench_end *end, double figure, const perf_lane *lane);

extern const ucp_request_param_t bench_plain;

#endif
