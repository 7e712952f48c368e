/*
 * What a transport implements: this table for its state within one worker, and fr_link_ops for each
 * of its links. Only files under transport/ include this header.
 *
 * Functions marked as optional may be null. An obstacle is a phrase for people that says why a
 * transport cannot be used; null means that it can.
 */
#ifndef FR_TRANSPORT_TRANSPORT_H
#define FR_TRANSPORT_TRANSPORT_H

#include "transport/transports.h"

#define FR_NOT_LISTED "left out by UCX_TLS"

/* With this few hot sockets, `poll` reads each; with more, it leaves them to epoll. */
#define FR_SOCKETS_READ_DIRECTLY 2

/* The start of a transport's state within one worker. */
typedef struct fr_transport {
    const struct fr_transport_ops *ops;
    fr_transports *transports;
    const fr_finding *finding; /* its survey's */
    unsigned index;            /* in fr_transport_table */
    uint64_t frames_received;
} fr_transport;

typedef struct fr_transport_ops {
    const char *name; /* in messages */
    size_t size;      /* of its state, which begins with an fr_transport */

    /* For each context. The survey runs once, in the table's order, and logs only a failure. */
    ucs_status_t (*survey)(fr_resources *resources, const fr_settings *settings,
                           fr_finding *finding);
    /* Optional: tells the user of a setting or a card that will not be used as they expect. */
    void (*warn)(const fr_resources *resources, const fr_settings *settings,
                 const fr_finding *finding);
    void (*list_devices)(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg);
    void (*release)(fr_finding *finding); /* optional */

    /*
     * For each worker, whether or not the survey found an obstacle; all three are optional. `open`
     * starts listening, and adds to the worker's address. Links that peers open go to
     * `transports->admit`. `close` follows even a failed `open`.
     */
    ucs_status_t (*open)(fr_transport *transport);
    void (*stop)(fr_transport *transport); /* see fr_transports_stop() */
    void (*close)(fr_transport *transport);

    /* What is sure to keep it from reaching a peer. Makes no system call. */
    const char *(*obstacle)(const fr_transport *transport, const fr_contact *peer);

    /*
     * Starts a link that will send `hello`, without waiting. UCS_ERR_UNREACHABLE, with `*why`,
     * passes the turn to the next transport. Other failures are logged, and final.
     */
    ucs_status_t (*dial)(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why);

    /*
     * The rest are optional, since descriptors and timers in `transports->poller` are served
     * anyway. The first two return how much they have done.
     */

    /* See fr_transport_want_polling(). */
    unsigned (*poll)(fr_transport *transport);
    /* Housekeeping, whenever epoll has been asked. `now` is the coarse clock. */
    unsigned (*review)(fr_transport *transport, uint64_t now);
    /* Whether `poll` would find something. */
    bool (*peek)(fr_transport *transport);
    /* Makes sure that whatever comes next will wake a sleeper. False if there is work already. */
    bool (*arm)(fr_transport *transport);
} fr_transport_ops;

extern const fr_transport_ops fr_self_transport, fr_shm_transport, fr_tcp_transport,
    fr_ofi_transport;

/* Every transport, in the order in which they are tried. It is in resources.c. */
extern const fr_transport_ops *const fr_transport_table[FR_TRANSPORT_COUNT];

/* For a transport that builds on another. */
unsigned fr_transport_index(const fr_transport_ops *ops);

static inline fr_transport *fr_transport_find(const fr_transports *transports,
                                              const fr_transport_ops *ops)
{
    return transports->each[fr_transport_index(ops)];
}

/* Says whether `poll` is to be called whenever a pass looks beyond the rings. */
static inline void fr_transport_want_polling(fr_transport *transport, bool wanted)
{
    unsigned bit = 1U << transport->index, *polled = &transport->transports->polled;
    *polled = wanted ? *polled | bit : *polled & ~bit;
}

/* Shows a device to a visitor, with the obstacle in place of its detail if there is one. */
void fr_list_device(ferrule_device_t device, const char *obstacle, ferrule_device_visitor_t visit,
                    void *arg);

/* Makes the worker's descriptor readable. Safe from any thread. */
void fr_transports_write_wakeup(const fr_transports *transports);

/* Whether a greeting opens a link to this very worker. */
bool fr_transports_trust(const fr_transports *transports, const fr_greeting *greeting);

/* Like fr_transports_dial(), but only an unexpected failure is logged. Sets the obstacles met. */
ucs_status_t fr_transports_try_each(fr_transports *transports, const fr_contact *peer,
                                    uint64_t pair, fr_link **link_p,
                                    const char *obstacles[FR_TRANSPORT_COUNT]);

#endif
