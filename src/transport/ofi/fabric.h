/*
 * What the engine asks of the ofi module: one reliable datagram endpoint, with every difference
 * between libfabric's providers hidden or reduced to a trait.
 *
 * Functions that return int give zero or a negative error, of which -EAGAIN means "after a poll".
 * Memory may be registered and deregistered by any thread; the rest belongs to the worker's.
 */
#ifndef FR_TRANSPORT_OFI_FABRIC_H
#define FR_TRANSPORT_OFI_FABRIC_H

#include "base/module_stamps.h"
#include "transport/ofi/provider.h"

#define FR_FABRIC_NAME_SIZE 128

/* In place of a device's ordinal. */
#define FR_HOST_MEMORY (-1)

typedef struct fr_fabric fr_fabric;

/* The first member of an operation's state. It is the provider's until that completes. */
typedef struct {
    void *reserved[8];
} fr_fabric_context;

typedef struct {
    fr_fabric_context *context; /* null for an error that belongs to no operation */
    size_t length;              /* of a message received */
    int error;
} fr_fabric_completion;

/* What registered memory is for. */
enum {
    FR_MR_MESSAGES = 1 << 0,
    FR_MR_COPY_SOURCE = 1 << 1, /* of a write from here */
    FR_MR_COPY_TARGET = 1 << 2, /* of a read from here */
    FR_MR_PEER_READS = 1 << 3,
    FR_MR_PEER_WRITES = 1 << 4,
    FR_MR_REGION = 1 << 5, /* deregistering it stops every access, even one that has begun */
};

/* How an open fabric makes accesses: puts and gets to a peer's region. */
typedef struct {
    const char *no_gets, *no_puts; /* why it makes none; or null */
    bool ordered;        /* those to one peer take effect in order, but a put may overtake a get */
    bool connects;       /* they need an inlet and an outlet: see inlet.c */
    bool keeps_broken;   /* a connection that has failed is replaced only with the whole outlet */
    bool keeps_gets;     /* the outlet cannot be closed while a get's data is arriving */
    bool ignores_rights; /* peers can read and write whatever is registered for either */
    bool acks_early;     /* a put can complete while its bytes are still in the target's card */
    bool in_software;    /* they need progress at both ends */
    bool registers;      /* a buffer on the host must be registered at the initiator too */
    unsigned depth;      /* how many may be under way, to all peers together */
} fr_access_traits;

/* How a peer names the start of some registered memory. */
typedef struct {
    uint64_t address, key;
} fr_fabric_place;

typedef struct {
    void *handle; /* null if the provider needed no registration */
    void *descriptor;
    fr_fabric_place place;
} fr_fabric_mr;

typedef struct {
    uint64_t peer;
    void *data;
    size_t length;
    const fr_fabric_mr *mr; /* covers `data` */
    fr_fabric_context *context;
} fr_fabric_operation;

typedef struct {
    /* Picks a provider and a device that opens. Null, with the reason, if there is none. */
    fr_fabric_provider *(*choose)(const fr_fabric_criteria *criteria, fr_fabric_traits *traits,
                                  char *reason, size_t reason_size);
    void (*release)(fr_fabric_provider *provider);
    const char *(*error_text)(int error);

    /* `sleeper` is the worker's epoll set, or -1 if it never sleeps. Events there have no data. */
    int (*open)(const fr_fabric_provider *provider, int sleeper, fr_fabric **fabric_p);
    /* Stops all use of memory. Only deregister_mr() and close() may follow. */
    void (*stop)(fr_fabric *fabric);
    void (*close)(fr_fabric *fabric);

    /* A name is padded with zeros. One that is entered may not be entered again until removed. */
    int (*name)(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE]);
    int (*enter_peer)(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer);
    void (*remove_peer)(fr_fabric *fabric, uint64_t peer);

    int (*register_mr)(fr_fabric *fabric, void *data, size_t length, int device, unsigned purposes,
                       fr_fabric_mr *mr);
    void (*deregister_mr)(fr_fabric *fabric, fr_fabric_mr *mr);

    /* Messages to one peer fill its receives in order, but may complete in any. */
    int (*send)(fr_fabric *fabric, const fr_fabric_operation *operation);
    int (*receive)(fr_fabric *fabric, const fr_fabric_operation *operation);

    /* A message sent after a write has completed finds the written bytes in place. */
    int (*write)(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place to);

    void (*describe_accesses)(fr_fabric *fabric, fr_access_traits *traits);

    /* If accesses connect: gives the name to which peers direct theirs. It may change. */
    int (*open_inlet)(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE]);
    /* On sockets, this discards whatever is on its way there. A card holds nothing back. */
    void (*close_inlet)(fr_fabric *fabric);

    /* And the initiator's side. Closing drops accesses unreported. Entering begins to connect. */
    int (*open_outlet)(fr_fabric *fabric);
    void (*close_outlet)(fr_fabric *fabric);
    int (*enter_inlet)(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer);
    void (*remove_inlet)(fr_fabric *fabric, uint64_t peer);

    /* It completes when the bytes have arrived. The peer is an inlet, if accesses connect. */
    int (*access)(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place there,
                  bool is_get);

    /* Drives the provider. Returns how many completions it gives. */
    unsigned (*poll)(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most);

    /* Whether the provider can wake a sleeper; and if so, whether it is safe to sleep now. */
    bool (*wakes)(fr_fabric *fabric);
    bool (*may_sleep)(fr_fabric *fabric);
} fr_fabric_ops;

#define FR_FABRIC_MOST_COMPLETIONS 32

#endif
