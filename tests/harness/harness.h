/*
 * Runs a test as several real processes, over one variant's transport.
 *
 *     TEST(greeting)
 *     {
 *         if (me->rank == SENDER)
 *             send_message(me, 100, TAG);
 *         else
 *             expect_message(me, 100, TAG);
 *     }
 *
 * Every role runs the same body with its own context, worker and endpoints. A test fails if any
 * role fails a check, crashes, runs out of time or leaves output that it has not taken.
 *
 * In the `self` variant the roles share one worker instead. They are then threads that take turns,
 * changing over only inside the harness's waits, so a role may run another's callbacks.
 */
#ifndef HARNESS_HARNESS_H
#define HARNESS_HARNESS_H

#include "check.h"
#include "data.h"

#include <sys/socket.h>
#include <sys/types.h>

enum {
    MAX_RANKS = 8,
    MAX_SETTINGS = 4
};
enum {
    SENDER = 0,
    RECEIVER = 1
};

typedef struct variant {
    const char *name;
    const char *transport; /* what ucp_ep_query must report between two roles */
    const char *settings[MAX_SETTINGS];
    const char
        *fabric; /* libfabric's provider, unless FI_PROVIDER is set; null if it is not used */
    bool one_worker;
    bool shares_memory;
    bool forbids_copies; /* process_vm_readv and process_vm_writev fail with EPERM */
    bool cuts;           /* TCP connections are cut at random bytes: see cutter.h */
    int family;          /* of the loopback address */
} variant;

static inline bool is_in_memory(const variant *chosen)
{
    return chosen->one_worker || chosen->shares_memory;
}

typedef struct role role;

typedef struct test {
    const char *name;
    void (*body)(role *me);

    int ranks;          /* two if left out; a test of one runs in the `self` variant only */
    bool apart;         /* the roles need a process each, which rules out the `self` variant */
    bool shared_memory; /* runs only in the variants that use it */
    bool unconnected;   /* exchange addresses, but create no endpoint */
    bool bare;          /* create nothing: the body calls open_worker() if it wants one */
    bool peer_errors;   /* endpoints ask for UCP_ERR_HANDLING_MODE_PEER */
    bool uncut;         /* does not run in the variant that cuts connections */
    int seconds;        /* a time limit other than the usual one */

    const char *settings[MAX_SETTINGS]; /* "NAME=value", for the environment */
    void (*setup)(role *me);            /* runs before the context is created */
    uint64_t features;                  /* UCP_FEATURE_TAG if left out */
    ucs_thread_mode_t thread_mode;
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;

    struct test *next;
} test;

/* What an endpoint's error callback has been told. */
typedef struct {
    unsigned calls;
    ucs_status_t status;
    ucp_ep_h ep;
} failure;

struct role {
    int rank, ranks;
    int peer; /* the next rank, wrapping round */
    const test *test;
    const variant *variant;

    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep; /* to `peer`; a body that closes it sets it to null */
    failure failure;
    ucp_address_t *addresses[MAX_RANKS];

    int sockets[MAX_RANKS];
};

/* Defines a test. The options are designated initialisers of `test`. */
#define TEST(id, ...)                                                        \
    static void test_##id(role *me);                                         \
    __attribute__((constructor)) static void register_##id(void)             \
    {                                                                        \
        static test options = {.name = #id, .body = test_##id, __VA_ARGS__}; \
        register_test(&options);                                             \
    }                                                                        \
    static void test_##id(__attribute__((unused)) role *me)

void register_test(test *entry);

/* Library objects. Only those kept in `role` are destroyed by the harness. */

ucp_context_h create_context(uint64_t features);
ucp_worker_h create_worker(ucp_context_h context, ucs_thread_mode_t mode);
ucp_ep_h create_endpoint(ucp_worker_h worker, const ucp_address_t *address);
ucp_ep_h connect_to(role *me, int rank);
void close_endpoint(role *me, ucp_ep_h ep, uint32_t flags);
void record_failure(void *arg, ucp_ep_h ep, ucs_status_t status); /* `arg` is a `failure` */
void check_transport(ucp_ep_h ep, const char *expected);

/* Collective. Over a fabric it opens me->ep's link, if any; elsewhere no link needs this. */
void let_fabric_connect(role *me);

void preload_libfabric(const variant *chosen); /* changes UCX_TLS: see enter_variant() */
void enter_variant(const variant *chosen);

void open_worker(role *me);        /* with its context, as the test's options say */
void exchange_addresses(role *me); /* collective; fills `addresses` */
void shut_down(role *me);          /* destroys the worker, with any endpoints, and the context */

/* Waiting. Every wait gives the processor away when it has nothing to do. */

void progress(role *me);
void rest(bool busy);  /* for a loop that drives workers by itself */
void settle(role *me); /* progresses long enough for anything that needs no peer to happen */
void settle_together(role *me, int hops); /* collective: and what takes so many turns by peers */
ucs_status_t finish(role *me, ucs_status_ptr_t operation); /* waits, and frees any request */

#define repeat_until(condition, step) \
    do {                              \
        trace();                      \
        while (!(condition))          \
            (step);                   \
    } while (0)
#define progress_until(me, condition) repeat_until(condition, progress(me))
#define await(me, operation) check_ok(finish(me, operation))

extern const ucp_request_param_t no_options;

/* The side channel between roles, which does not use the library. */

void tell(role *me, int rank, const void *data, size_t length);
void *hear(role *me, int rank, size_t *length); /* progresses; the data lasts as scratch does */
void tell_value(role *me, int rank, uint64_t value);
uint64_t hear_value(role *me, int rank);
bool has_news(role *me, int rank);     /* whether hear() would return at once */
bool both_agree(role *me, bool agree); /* whether this role and its peer both passed true */

void meet(role *me, bool progressing);
#define barrier(me) (trace(), meet(me, true))
#define idle_barrier(me) (trace(), meet(me, false)) /* makes no call into the library */

/* Processes. Barriers go on without a role that has left or been killed. */

pid_t pid_of(int rank);
_Noreturn void leave(role *me); /* exits at once, destroying nothing */
void kill_role(int rank);       /* with SIGKILL; may name the caller */
void await_exit(int rank);      /* makes no call into the library */
bool can_copy_from(int rank);   /* whether the kernel allows single-copy transfers */
_Noreturn void skip_test(const char *reason);

/* What this process has printed since the last call. Output that is taken fails no test. */
const char *take_output(void);

#endif
