/*
 * Striping long transfers over several cards. A rail is one of the worker's cards. Rail 0 is the
 * first card, which carries every packet; the further ones carry only pieces of long transfers.
 *
 *   rails.c      opening, polling and resetting the further cards
 *   paths.c      the way from one of them to one of a peer's
 *   rail_keys.c  the keys by which the peer's cards know its memory
 *   stripe.c     cutting a transfer into pieces, and dealing them out
 *
 * A transfer starts on the first card, and waits for nothing that the others need. Those join in
 * once the peer has answered, over the control connection, where they are to write and with which
 * key. So no frame and no packed key knows of rails.
 *
 * What fails on a further rail is done again on the first card, but only once it can no longer
 * land: this end closes the endpoint that it left from, and on sockets the peer closes the one that
 * it was going to.
 *
 * In hardware each further rail has a word that peers may read. Such a read shows that a path
 * works, and that the writes before it have reached memory.
 */
#ifndef FR_TRANSPORT_OFI_RAILS_H
#define FR_TRANSPORT_OFI_RAILS_H

#include "base/poller.h"
#include "transport/ofi/wire.h"
#include "transport/transfer.h"

typedef struct fr_ofi fr_ofi;
typedef struct fr_ofi_link fr_ofi_link;
typedef struct fr_ofi_peer fr_ofi_peer;
typedef struct fr_ofi_work fr_ofi_work;

typedef struct {
    fr_fabric *fabric; /* null until it is wanted */
    fr_fabric_provider *provider;
    uint32_t device_types;
    uint64_t retry_at;    /* if it would not open */
    fr_list probes;       /* that its provider has */
    fr_list pieces;       /* likewise */
    unsigned most_pieces; /* that the watchdog has found there, since all were new to it */
    void *word;           /* null in software */
    fr_fabric_mr word_mr;
    bool has_outlet;
    bool failed; /* the outlet is to be closed, once the completions in hand have been seen */
} fr_ofi_rail;

/* From one further rail to one peer. */
typedef struct fr_ofi_path {
    bool up, entered;
    bool probing, proven; /* where the provider has no connections */
    uint8_t peer_rail;
    unsigned posted;
    uint64_t address;
    uint64_t refused_since;   /* the provider has taken nothing, and holds nothing; or zero */
    uint64_t retry_at, pause; /* while it is down */
    fr_fabric_place word;
    char name[FR_FABRIC_NAME_SIZE];
} fr_ofi_path;

/* How the peer's further cards know a region or a granted buffer. The bits are the peer's rails. */
typedef struct fr_rail_keys {
    uint64_t worker; /* whose cards those are, for a region */
    uint8_t asked, known;
    fr_fabric_place places[FR_MAX_RAILS];
} fr_rail_keys;

/* How many questions about keys may be unanswered. The control connection must never fill. */
#define FR_OFI_MOST_QUESTIONS 8

/* A link's part. The bits are this end's rails. */
typedef struct {
    fr_list waiting;  /* stripes that have pieces to post, oldest first */
    fr_list finished; /* and those of which the owner has yet to hear */
    unsigned messages, accesses;
    uint32_t load[FR_MAX_RAILS]; /* bytes that each rail has in hand */
    uint64_t settled_at;         /* in hardware, when `dropping` is over; or zero */
    uint8_t asked;               /* the peer has yet to answer FR_OFI_ASK_RAIL */
    uint8_t dropping;            /* pieces that have failed there may yet land */
    uint8_t question_count;
    struct {
        fr_rail_keys *keys; /* null if they are no longer wanted */
        fr_rkey *held;      /* whose they are, for a region */
    } questions[FR_OFI_MOST_QUESTIONS];
} fr_ofi_striping;

/* rails.c */
void fr_ofi_init_rails(fr_ofi *ofi); /* once the first card is open */
bool fr_ofi_open_rail(fr_ofi *ofi, unsigned rail);
unsigned fr_ofi_poll_rails(fr_ofi *ofi);
bool fr_ofi_rails_may_sleep(fr_ofi *ofi);
/* Closes a rail's outlet, which takes back its pieces to every peer. */
void fr_ofi_reset_rail(fr_ofi *ofi, unsigned rail);
void fr_ofi_start_watching_rails(fr_ofi *ofi);
void fr_ofi_watch_rails(fr_timer *timer);
void fr_ofi_stop_rails(fr_ofi *ofi);
/* After stopping: frees the pieces and probes that the providers had. */
void fr_ofi_free_pieces(fr_ofi *ofi);
void fr_ofi_close_rails(fr_ofi *ofi);

/* paths.c */

/* Which further rails below `limit` lead to the peer now. Asks about others when that is due. */
unsigned fr_ofi_find_paths(fr_ofi_link *link, unsigned limit);
/* Fills in the operation's peer. False if the rail cannot take it now. */
bool fr_ofi_post_on_path(fr_ofi_link *link, unsigned rail, fr_fabric_operation *operation,
                         fr_fabric_place there, bool is_get);
/* The same, for a read of the peer's word. */
bool fr_ofi_read_word(fr_ofi_link *link, unsigned rail, fr_fabric_context *context);
/* For what those have taken. `link` is null if it has given up waiting. */
void fr_ofi_path_completed(fr_ofi *ofi, fr_ofi_peer *peer, fr_ofi_link *link, unsigned rail,
                           int error);
void fr_ofi_probe_ended(fr_ofi *ofi, unsigned rail, fr_ofi_work *work, int error);
void fr_ofi_service_paths(fr_ofi_link *link);
/* For a peer that has no more links. Another process may come to have its name. */
void fr_ofi_doubt_paths(fr_ofi *ofi, fr_ofi_peer *peer);
void fr_ofi_forget_paths(fr_ofi *ofi, fr_ofi_peer *peer);
/* Takes any note about rails, for a link that is open. */
void fr_ofi_on_rail_note(fr_ofi_link *link, const fr_ofi_message *message);

/* rail_keys.c */

/* The keys that an access's remote key has gathered; null if it can have none from this peer. */
fr_rail_keys *fr_ofi_keys_of(fr_rkey *key);
/* Asks for those of the transfer's keys that these rails need, unless that has been done. */
void fr_ofi_ask_for_keys(fr_ofi_link *link, const fr_transfer *transfer, fr_rail_keys *keys,
                         unsigned rails);
void fr_ofi_cancel_questions(fr_ofi_link *link, const fr_rail_keys *keys);
void fr_ofi_end_questions(fr_ofi_link *link);
void fr_ofi_on_ask_keys(fr_ofi_link *link, const fr_ofi_rail_note *note);
void fr_ofi_on_keys(fr_ofi_link *link, const fr_ofi_rail_note *note);

/* stripe.c. A transfer is an access if it has an `rkey`, and otherwise a message's. */
bool fr_ofi_should_stripe(fr_ofi_link *link, const fr_transfer *transfer, bool is_get);
fr_transfer_result fr_ofi_start_stripe(fr_ofi_link *link, fr_transfer *transfer,
                                       fr_fabric_place there, bool is_get);
/* Raises no event. */
void fr_ofi_piece_ended(fr_ofi_work *work, int error);
unsigned fr_ofi_service_stripes(fr_ofi_link *link);

#endif
