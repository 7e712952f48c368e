/*
 * Links over libfabric. Frames travel in packets, through one endpoint for the whole worker.
 *
 * Each link starts as a TCP link, its control connection. The two ends exchange their fabric
 * addresses over it, and fall back to it if the fabric does not connect them. After that it tells
 * of the link's end: the kernel can tell a dead peer from a busy one, but a provider cannot.
 *
 *   transport.c  the transport's table
 *   survey.c     what a context knows of the fabric
 *   choice.c     a worker's provider and card, from cards.c and picker.c
 *   endpoint.c   the worker's endpoint, its buffers and its peers
 *   handshake.c  control messages, and opening a link with them
 *   packets.c    moving frames
 *   rdma.c       copying a long message straight to the peer's buffer
 *   access.c     puts and gets, straight to and from the peer's regions
 *   inlet.c      the connections that those take
 *   regions.c    registering memory, and keeping regions registered
 *   rails.h      striping long transfers over further cards
 *   link.c       servicing a link, and ending it
 *   progress.c   polling and sleeping
 */
#ifndef FR_TRANSPORT_OFI_OFI_H
#define FR_TRANSPORT_OFI_OFI_H

#include "base/id_table.h"
#include "transport/ofi/choice.h"
#include "transport/ofi/rails.h"
#include "transport/tcp/tcp.h"

/* With a software provider, the peer's kernel takes this much without its program's help. */
#define FR_OFI_SURELY_BUFFERED (32 * FR_KIB)

#define FR_PEER_HAS_NO_FABRIC "it does not offer the fabric"

typedef enum {
    FR_OFI_SEND,
    FR_OFI_RECEIVE,
    FR_OFI_COPY,
    FR_OFI_ACCESS,
    FR_OFI_PIECE,
    FR_OFI_PROBE,
} fr_ofi_work_kind;

/* Something that the provider completes. */
struct fr_ofi_work {
    fr_fabric_context context;
    fr_ofi_work_kind kind;
    unsigned ticks;    /* for which a further rail has had it */
    fr_ofi_link *link; /* null for a receive, and once its link has given up waiting for it */
    fr_list node;
};

typedef struct {
    fr_ofi_work work;
    const fr_fabric_mr *mr;
    char *bytes; /* an fr_ofi_header, and then frames */
    size_t length;
    size_t taken;    /* received: where delivery has reached */
    unsigned frames; /* sent: how many end in it */
    bool posted, complete;
} fr_ofi_packet;

struct fr_ofi_peer {
    fr_list node;
    uint64_t address;
    unsigned links; /* and accesses, which may outlive theirs */
    char name[FR_FABRIC_NAME_SIZE];

    struct { /* the connection to its inlet: see inlet.c */
        uint64_t address;
        uint64_t ask_due;      /* when a connection that has not come is asked about again */
        uint64_t paused_until; /* accesses go as frames until then; or zero */
        uint64_t bytes_posted;
        unsigned posted;
        unsigned silent_ticks; /* of the watchdog, since one of those ended */
        unsigned rounds;       /* of such questions that have been answered */
        bool entered;
        bool draining; /* nothing more is posted until all that has been is over */
        bool failed;   /* an access has, since it was entered */
        bool hopeless;
        char name[FR_FABRIC_NAME_SIZE];
    } inlet;

    fr_ofi_path *paths; /* one for each rail, once a transfer has wanted them */
};

struct fr_ofi {
    fr_transport transport;
    unsigned link_count;
    bool urgent;        /* a pending link must be serviced before the worker sleeps */
    bool armed;         /* no completion has come since the worker prepared to sleep */
    bool sleeper_woken; /* since then, a writer has polled the provider and woken the worker */
    bool broken;        /* the endpoint would not open, and is not tried again */
    bool stopped;       /* the worker is being destroyed, and the provider touches no memory */
    bool sought_unlisted_cards, has_unlisted_cards;
    fr_fabric *fabric; /* opened for the first link */
    const fr_fabric_ops *ops;
    const fr_fabric_traits *traits;

    fr_list links;
    fr_list pending; /* links to service in the next pass */
    fr_id_table ids;
    fr_list peers;
    fr_list spare_packets, idle_receives, abandoned;
    struct fr_ofi_slab *slabs;
    unsigned set_aside_count; /* completions that a writer has polled, kept for the next pass */
    fr_fabric_completion set_aside[FR_FABRIC_MOST_COMPLETIONS];

    fr_card card;          /* in the context's set, while the fabric is open */
    fr_list registrations; /* of regions; under that set's lock */
    fr_access_traits access_traits;
    fr_list accesses; /* that the provider has */
    unsigned accesses_posted,
        puts_copied;  /* how many those are, and how many of them have completed already */
    bool named_inlet; /* to some peer, ever */
    bool has_outlet;
    bool outlet_draining; /* it is to be replaced, once the provider has no accesses */

    bool has_open_rails; /* beyond the first */
    unsigned rail_count, rail_polls;
    fr_ofi_rail rails[FR_MAX_RAILS];

    bool wakes; /* the provider wakes a sleeping worker */
    fr_timer timer, watchdog, rail_watchdog;
    char name[FR_FABRIC_NAME_SIZE];
    fr_ofi_choice choice;
};

struct fr_ofi_link {
    fr_link link;
    fr_ofi *ofi;
    fr_ofi_peer *peer;
    uint64_t id, key;           /* what the peer's packets must carry */
    uint64_t peer_id, peer_key; /* and ours */

    /* Sending. A packet is committed once it needs nothing more from this process. */
    fr_list in_flight; /* packets, in order */
    unsigned packets_in_flight;
    unsigned frames_done; /* in committed packets, and not yet counted by `write` */
    uint32_t packets_sent, packets_committed, packets_completed;
    uint64_t bytes_completed; /* by the provider, with none lost among them */
    uint64_t bytes_confirmed; /* by the peer's program */
    bool short_of_packets;
    unsigned burst, burst_pass; /* the number of writes within that pass */

    /* Receiving */
    fr_list reorder_queue; /* packets that came early, or hold a refused frame */
    unsigned reorder_length;
    uint32_t packets_begun, packets_received; /* whose delivery has begun, and has ended */
    uint64_t bytes_begun, bytes_reported;     /* in the former; and as last told to the peer */
    bool corrupt;                             /* nothing more of the stream is delivered */

    fr_list copies;    /* RDMA writes that this end has started */
    fr_list grants;    /* buffers that the peer may be copying */
    unsigned lent;     /* accesses and pieces that a provider has, of the application's buffers */
    bool access_waits; /* the owner is due the event `may_access` */
    bool asked_for_inlet;
    fr_ofi_striping striping;

    /* Opening */
    fr_tcp_link *control;
    fr_greeting hello; /* for a link that is yet to be admitted */
    bool passive;      /* it accepted the connection, and leads the handshake */
    bool started;      /* the passive end has sent its first message */
    bool may_use_tcp;
    bool probe_due, probe_arrived; /* at the active end, and at the passive one */
    bool awaits_admission;
    fr_ofi_message_kind decision; /* USE_FABRIC or USE_TCP; zero until then */
    unsigned rounds;              /* of pings that have been answered */
    fr_ofi_message message;       /* the one being read */
    size_t message_length;
    uint64_t ping_due; /* zero while one is unanswered */

    /* Ending */
    bool owned;
    bool withdrawn; /* nothing more is sent or delivered */
    bool sent_goodbye, got_goodbye;
    bool sent_quiesced, got_quiesced;
    bool control_lost;
    uint32_t packets_due; /* from the peer's goodbye or count */
    bool checking_count;  /* a count has come, and not yet all of its packets */
    uint64_t quiet_since; /* the last sign of life while it waits; zero restarts the wait */
    unsigned quiet_passes;
    ucs_status_t status; /* why it is ending; UCS_OK until then */
    char cause[160];

    fr_list node, pending_node;
};

static inline bool fr_ofi_is_ending(const fr_ofi_link *link)
{
    return link->withdrawn || link->status != UCS_OK;
}

/* The transport's operations of the same names. */
void fr_ofi_stop(fr_transport *transport);
void fr_ofi_close(fr_transport *transport);
unsigned fr_ofi_poll(fr_transport *transport);
bool fr_ofi_arm(fr_transport *transport);

/*
 * Makes a TCP link that has no owner the control connection of a new link, which is `connecting`.
 * Failure closes it. With `may_use_tcp`, the event `connected` may hand the TCP link back.
 */
ucs_status_t fr_ofi_wrap(fr_transports *transports, fr_link **link_p, bool passive,
                         bool may_use_tcp);

/* For each TCP link that a peer opens. One for the fabric is admitted only once that is open. */
fr_admission fr_ofi_admit(fr_transports *transports, fr_link *control, const fr_greeting *hello);

/*
 * For a TCP link that carries frames. If it leads to another host, and this one has a card that
 * UCX_TLS allows, the user is warned once for each cause: this end's own obstacle, or else `why`.
 */
void fr_ofi_explain_tcp(fr_transports *transports, fr_link *link, const char *why);
/* The same warning, wherever the peer is and whatever this host has. */
void fr_ofi_warn_of_tcp(fr_link *link, const char *why);

/* endpoint.c */
bool fr_ofi_open(fr_ofi *ofi);
/* The module's functions, with whatever they do to the process undone. */
int fr_ofi_open_fabric(fr_ofi *ofi, const fr_fabric_provider *provider, fr_fabric **fabric_p);
int fr_ofi_open_outlet(fr_ofi *ofi, fr_fabric *fabric);
fr_ofi_packet *fr_ofi_take_packet(fr_ofi *ofi);
/* Never the last one: this is for an access, which keeps it if it has to go again as a frame. */
fr_ofi_packet *fr_ofi_borrow_packet(fr_ofi *ofi);
void fr_ofi_return_packet(fr_ofi *ofi, fr_ofi_packet *packet);
void fr_ofi_post_receive(fr_ofi *ofi, fr_ofi_packet *packet);
fr_ofi_peer *fr_ofi_acquire_peer(fr_ofi *ofi, const char name[FR_FABRIC_NAME_SIZE]);
void fr_ofi_release_peer(fr_ofi *ofi, fr_ofi_peer *peer);

/* progress.c. Handles the completions of sends, and sets others aside. Raises no event. */
void fr_ofi_collect_sent(fr_ofi *ofi);

/* handshake.c */
bool fr_ofi_send_control(fr_ofi_link *link, fr_ofi_message_kind kind);
void fr_ofi_send_note(fr_ofi_link *link, const fr_ofi_rail_note *note);
void fr_ofi_service_handshake(fr_ofi_link *link);

/* packets.c */
size_t fr_ofi_send_limit(const fr_fabric_traits *traits);
bool fr_ofi_has_delivered(fr_link *base, uint64_t sent);
bool fr_ofi_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length);
unsigned fr_ofi_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst);
void fr_ofi_write_ahead(fr_link *base, const fr_frame *frame);
bool fr_ofi_send_header(fr_ofi_link *link);
void fr_ofi_packet_sent(fr_ofi *ofi, fr_ofi_packet *packet, int error);
void fr_ofi_packet_received(fr_ofi *ofi, fr_ofi_packet *packet);
unsigned fr_ofi_service_packets(fr_ofi_link *link);
void fr_ofi_clear_reorder_queue(fr_ofi_link *link);
/* Whether the next packet is here, and waits only for the owner to take it. */
bool fr_ofi_is_stalled(const fr_ofi_link *link);

/* rdma.c */
fr_transfer_result fr_ofi_put(fr_link *base, fr_transfer *transfer);
fr_registration *fr_ofi_grant(fr_link *base, const fr_transfer *local, fr_grant *grant);
/* Opens a granted buffer to the peer through a further rail too. */
bool fr_ofi_extend_grant(fr_ofi_link *link, const fr_ofi_subject *subject, unsigned rail,
                         fr_fabric_place *place);
void fr_ofi_copied(fr_ofi_work *work, int error);
void fr_ofi_service_copies(fr_ofi_link *link);
void fr_ofi_abandon_copies(fr_ofi_link *link);
void fr_ofi_free_copy(fr_ofi_work *work);

/* access.c */
bool fr_ofi_suits_access(const fr_link *base, const fr_cursor *data, bool is_get);
bool fr_ofi_copies_put(const fr_link *base, size_t length);
fr_transfer_result fr_ofi_start_access(fr_link *base, fr_transfer *transfer, bool is_get);
/* Starts a piece of a stripe on the first card. After -EAGAIN, the link will be serviced. */
int fr_ofi_access_piece(fr_ofi_link *link, const fr_fabric_operation *operation,
                        fr_fabric_place there, bool is_get);
void fr_ofi_accessed(fr_ofi_work *work, int error);
void fr_ofi_service_accesses(fr_ofi_link *link);
void fr_ofi_watch_accesses(fr_timer *timer); /* the watchdog's tick */
/* Frees those that the provider had when it was stopped. */
void fr_ofi_free_accesses(fr_ofi *ofi);

/* inlet.c */
bool fr_ofi_may_connect(const fr_ofi_peer *peer);
void fr_ofi_prepare_access(fr_link *base);
void fr_ofi_ask_for_inlet(fr_ofi_link *link);
void fr_ofi_on_inlet(fr_ofi_link *link, const char name[FR_FABRIC_NAME_SIZE]);
/* The provider has no more accesses to this peer. */
void fr_ofi_inlet_drained(fr_ofi *ofi, fr_ofi_peer *peer);
void fr_ofi_discard_outlet(fr_ofi *ofi);

/* regions.c */
typedef struct fr_ofi_region fr_ofi_region;
/* `device` is null for host memory. The first failure of each kind is explained to the user. */
bool fr_ofi_register(fr_ofi *ofi, unsigned rail, void *data, size_t length,
                     const fr_location *device, unsigned purposes, fr_fabric_mr *mr);
/* The first makes the open fabric one of the context's cards. The second follows it, or nothing. */
void fr_ofi_join_cards(fr_ofi *ofi);
void fr_ofi_leave_cards(fr_ofi *ofi);
fr_card_key fr_ofi_expose(fr_link *base, fr_region *region);
bool fr_ofi_expose_on(fr_ofi *ofi, unsigned rail, fr_region *region, fr_fabric_place *place);
/* The registration of a mapped region that covers a buffer of an access from here, or null. */
fr_ofi_region *fr_ofi_hold_region(fr_ofi *ofi, unsigned rail, const void *data, size_t length,
                                  const fr_fabric_mr **mr);
void fr_ofi_drop_region(fr_ofi_region *held);

/* link.c */
fr_ofi_link *fr_ofi_link_create(fr_ofi *ofi);
void fr_ofi_link_free(fr_ofi_link *link);
/* Has the link serviced in the next pass, before the worker may sleep. */
void fr_ofi_schedule(fr_ofi_link *link);
/* The same, but the worker may sleep for a millisecond first. */
void fr_ofi_retry_later(fr_ofi_link *link);
/* Begins to end the link. The first cause stands. Raises no event. */
void fr_ofi_fail(fr_ofi_link *link, ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* After a failed receive: a link that has lost a packet by it must end, rather than wait. */
void fr_ofi_ask_for_counts(fr_ofi *ofi);
void fr_ofi_withdraw(fr_link *base);
/* For a link that is not ending: whether its peer's grants hold. If not, it is serviced again. */
bool fr_ofi_may_use_grants(fr_ofi_link *link);
/* Whether closing the endpoint now could lose frames that were reported as written. */
bool fr_ofi_may_lose_frames(fr_ofi_link *link);
unsigned fr_ofi_service(fr_ofi_link *link);

#endif
