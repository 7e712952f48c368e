/*
 * Paths: from each further rail here to one of the peer's, which the peer picks.
 *
 * A provider with connections refuses work until it has connected, and the first card takes that
 * work meanwhile. One without may take work and never end it, as EFA does if the peer's card does
 * not answer its greeting. So there a path carries nothing until a probe has come back.
 *
 * A path that goes on refusing, or fails a piece, is dropped and asked about again after a pause.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "transport/ofi/ofi.h"

#define LONGEST_REFUSAL (2 * FR_SECOND)
#define FIRST_PAUSE FR_SECOND
#define LONGEST_PAUSE (64 * FR_SECOND)

/* For packets that a card had sent. It is longer than verbs waits before taking one for lost. */
#define SETTLING_TIME (100 * FR_MILLISECOND)

typedef struct {
    fr_ofi_work work;
    fr_ofi_peer *peer;
} probe;

static void drop(fr_ofi *ofi, const fr_ofi_link *link, unsigned rail, fr_ofi_path *path,
                 const char *why)
{
    path->up = path->proven = false;
    path->pause = fr_min(path->pause ? 2 * path->pause : FIRST_PAUSE, LONGEST_PAUSE);
    path->retry_at = fr_time_after(path->pause);
    if (link && !fr_ofi_is_ending(link))
        fr_diag("long transfers to the peer at %s do without %s for %u s: %s", link->link.peer_name,
                ofi->choice.further.offers[rail - 1].device, (unsigned)(path->pause / FR_SECOND),
                why);
}

/* Finding them */

static void send_probe(fr_ofi_link *link, unsigned rail)
{
    fr_ofi_peer *peer = link->peer;
    probe *sent = malloc(sizeof *sent);
    if (!sent)
        return;
    *sent = (probe){{.kind = FR_OFI_PROBE}, peer};
    if (!fr_ofi_read_word(link, rail, &sent->work.context)) {
        free(sent);
        return;
    }
    fr_list_append(&link->ofi->rails[rail].probes, &sent->work.node);
    peer->paths[rail].probing = true;
    peer->links++;
}

void fr_ofi_probe_ended(fr_ofi *ofi, unsigned rail, fr_ofi_work *work, int error)
{
    probe *ended = fr_container_of(work, probe, work);
    fr_ofi_path *path = &ended->peer->paths[rail];
    fr_ofi_path_completed(ofi, ended->peer, NULL, rail, error);
    path->probing = false;
    path->proven = path->up;
    fr_ofi_release_peer(ofi, ended->peer);
    fr_list_remove(&work->node);
    free(ended);
}

unsigned fr_ofi_find_paths(fr_ofi_link *link, unsigned limit)
{
    fr_ofi *ofi = link->ofi;
    fr_ofi_peer *peer = link->peer;
    fr_ofi_striping *striping = &link->striping;
    if (!peer->paths && !(peer->paths = calloc(ofi->rail_count, sizeof *peer->paths)))
        return 0;
    unsigned found = 0;
    for (unsigned rail = 1; rail < fr_min(limit, ofi->rail_count); rail++) {
        const fr_ofi_path *path = &peer->paths[rail];
        if ((striping->dropping & UCS_BIT(rail)) || path->probing)
            continue;
        if (path->up && (path->proven || ofi->access_traits.connects)) {
            found |= UCS_BIT(rail);
        } else if (path->up) {
            send_probe(link, rail);
        } else if (!(striping->asked & UCS_BIT(rail)) && fr_now() >= path->retry_at) {
            striping->asked |= UCS_BIT(rail);
            fr_ofi_send_note(
                link, &(fr_ofi_rail_note){FR_OFI_ASK_RAIL, (uint8_t)rail,
                                          .address = ofi->choice.further.offers[rail - 1].address});
        }
    }
    return found;
}

/* Starting at the asker's own number gives each of its cards a different one, where all would do.
 */
static unsigned match(const fr_ofi *ofi, const fr_ofi_rail_note *question)
{
    const fr_transports *transports = ofi->transport.transports;
    const fr_further_cards *further = &ofi->choice.further;
    for (unsigned i = 0; i < further->count; i++) {
        unsigned index = (question->rail - 1U + i) % further->count;
        if (fr_offer_reaches(&further->offers[index], &question->address, transports->settings,
                             &transports->resources->network))
            return index + 1;
    }
    return 0;
}

static void on_ask_rail(fr_ofi_link *link, const fr_ofi_rail_note *question)
{
    fr_ofi *ofi = link->ofi;
    fr_ofi_rail_note answer = {FR_OFI_RAIL, .rail = question->rail};
    unsigned rail = match(ofi, question);
    if (rail && fr_ofi_open_rail(ofi, rail) &&
        ofi->ops->open_inlet(ofi->rails[rail].fabric, answer.name) == 0) {
        fr_fabric_place word = ofi->rails[rail].word_mr.place;
        answer.peer_rail = (uint8_t)rail;
        answer.subject = (fr_ofi_subject){word.address, word.key, 0};
    }
    fr_ofi_send_note(link, &answer);
}

/* Another link to the same peer may have had its answer first. */
static void on_rail(fr_ofi_link *link, const fr_ofi_rail_note *answer)
{
    fr_ofi_path *path = &link->peer->paths[answer->rail];
    link->striping.asked &= (uint8_t)~UCS_BIT(answer->rail);
    if (path->up)
        return;
    if (!answer->peer_rail) {
        drop(link->ofi, link, answer->rail, path, "the peer has no card to match it");
    } else if (!fr_ofi_open_rail(link->ofi, answer->rail)) {
        drop(link->ofi, link, answer->rail, path, "it does not open");
    } else {
        path->up = true;
        path->peer_rail = answer->peer_rail;
        path->refused_since = 0;
        path->word = (fr_fabric_place){answer->subject.name, answer->subject.proof};
        if (memcmp(path->name, answer->name, sizeof path->name) != 0)
            path->entered = false;
        memcpy(path->name, answer->name, sizeof path->name);
    }
}

/* Using them */

static int enter(fr_ofi *ofi, fr_ofi_rail *card, fr_ofi_path *path)
{
    bool connects = ofi->access_traits.connects;
    int error = connects && !card->has_outlet ? fr_ofi_open_outlet(ofi, card->fabric) : 0;
    if (error)
        return error;
    card->has_outlet = connects;
    error = (connects ? ofi->ops->enter_inlet : ofi->ops->enter_peer)(card->fabric, path->name,
                                                                      &path->address);
    path->entered = !error;
    path->refused_since = 0;
    return error;
}

static void leave(fr_ofi *ofi, unsigned rail, fr_ofi_path *path)
{
    if (path->entered)
        (ofi->access_traits.connects ? ofi->ops->remove_inlet : ofi->ops->remove_peer)(
            ofi->rails[rail].fabric, path->address);
    path->entered = false;
}

static bool has_refused_for_long(fr_ofi_path *path)
{
    if (path->posted)
        return false;
    if (!path->refused_since)
        path->refused_since = fr_now();
    return fr_now() - path->refused_since > LONGEST_REFUSAL;
}

/* The next attempt needs a new connection, and so on some providers a new outlet. */
static void hang_up(fr_ofi *ofi, unsigned rail, fr_ofi_path *path)
{
    fr_ofi_rail *card = &ofi->rails[rail];
    if (path->posted || (ofi->access_traits.keeps_broken && fr_list_empty(&card->pieces)))
        card->failed = true;
    else
        leave(ofi, rail, path);
}

bool fr_ofi_post_on_path(fr_ofi_link *link, unsigned rail, fr_fabric_operation *operation,
                         fr_fabric_place there, bool is_get)
{
    fr_ofi *ofi = link->ofi;
    fr_ofi_rail *card = &ofi->rails[rail];
    fr_ofi_path *path = &link->peer->paths[rail];
    if (card->failed)
        return false;
    int error = path->entered ? 0 : enter(ofi, card, path);
    operation->peer = path->address;
    if (!error && !(error = ofi->ops->access(card->fabric, operation, there, is_get))) {
        path->posted++;
        path->refused_since = 0;
        fr_ofi_start_watching_rails(ofi);
    } else if (error != -EAGAIN || has_refused_for_long(path)) {
        drop(ofi, link, rail, path,
             error == -EAGAIN ? "it does not connect" : ofi->ops->error_text(error));
        if (ofi->access_traits.connects)
            hang_up(ofi, rail, path);
    }
    return !error;
}

bool fr_ofi_read_word(fr_ofi_link *link, unsigned rail, fr_fabric_context *context)
{
    const fr_ofi_rail *card = &link->ofi->rails[rail];
    fr_fabric_operation operation = {0, card->word, sizeof(uint64_t), &card->word_mr, context};
    return fr_ofi_post_on_path(link, rail, &operation, link->peer->paths[rail].word, true);
}

/* Losing them */

void fr_ofi_path_completed(fr_ofi *ofi, fr_ofi_peer *peer, fr_ofi_link *link, unsigned rail,
                           int error)
{
    fr_ofi_path *path = &peer->paths[rail];
    path->posted--;
    if (!error) {
        path->pause = path->up ? 0 : path->pause;
        return;
    }
    if (path->up)
        drop(ofi, link, rail, path, ofi->ops->error_text(error));
    ofi->rails[rail].failed = ofi->access_traits.connects;
    if (!link || fr_ofi_is_ending(link))
        return;
    bool is_news = !(link->striping.dropping & UCS_BIT(rail));
    link->striping.dropping |= UCS_BIT(rail);
    if (!ofi->access_traits.in_software) /* the peer could stop nothing, and may be computing */
        link->striping.settled_at = fr_time_after(SETTLING_TIME);
    if (!ofi->access_traits.in_software || !is_news)
        return;
    fr_ofi_rail_note note = {FR_OFI_DROP_RAIL, (uint8_t)rail, .peer_rail = path->peer_rail};
    memcpy(note.name, path->name, sizeof note.name);
    fr_ofi_send_note(link, &note);
}

void fr_ofi_service_paths(fr_ofi_link *link)
{
    fr_ofi_striping *striping = &link->striping;
    if (!striping->settled_at)
        return;
    if (fr_now() < striping->settled_at) {
        fr_ofi_retry_later(link);
    } else {
        striping->settled_at = 0;
        striping->dropping = 0;
    }
}

/*
 * On sockets, what the peer has given up may still be in either kernel. Closing the inlet fails
 * other peers' pieces too. They then name the old one, so the new one is not closed in its turn.
 */
static void on_drop_rail(fr_ofi_link *link, const fr_ofi_rail_note *note)
{
    fr_ofi *ofi = link->ofi;
    fr_fabric *fabric = note->peer_rail ? ofi->rails[note->peer_rail].fabric : NULL;
    char name[FR_FABRIC_NAME_SIZE];
    if (fabric && ofi->ops->open_inlet(fabric, name) == 0 &&
        memcmp(name, note->name, sizeof name) == 0)
        ofi->ops->close_inlet(fabric);
    fr_ofi_send_note(link, &(fr_ofi_rail_note){FR_OFI_RAIL_DROPPED, .rail = note->rail});
}

void fr_ofi_doubt_paths(fr_ofi *ofi, fr_ofi_peer *peer)
{
    for (unsigned rail = 1; peer->paths && rail < ofi->rail_count; rail++)
        peer->paths[rail].up = peer->paths[rail].proven = false;
}

void fr_ofi_forget_paths(fr_ofi *ofi, fr_ofi_peer *peer)
{
    for (unsigned rail = 1; peer->paths && rail < ofi->rail_count; rail++)
        leave(ofi, rail, &peer->paths[rail]);
    free(peer->paths);
}

void fr_ofi_on_rail_note(fr_ofi_link *link, const fr_ofi_message *message)
{
    fr_ofi_striping *striping = &link->striping;
    fr_ofi_rail_note note;
    memcpy(&note, message, sizeof note);
    bool valid = note.rail < FR_MAX_RAILS && note.peer_rail < FR_MAX_RAILS;
    if (valid && note.kind == FR_OFI_ASK_RAIL)
        on_ask_rail(link, &note);
    else if (valid && note.kind == FR_OFI_RAIL && (striping->asked & UCS_BIT(note.rail)))
        on_rail(link, &note);
    else if (valid && note.kind == FR_OFI_DROP_RAIL)
        on_drop_rail(link, &note);
    else if (valid && note.kind == FR_OFI_RAIL_DROPPED)
        striping->dropping &= (uint8_t)~UCS_BIT(note.rail);
    else if (note.kind == FR_OFI_ASK_KEYS)
        fr_ofi_on_ask_keys(link, &note);
    else if (note.kind == FR_OFI_KEYS && striping->question_count)
        fr_ofi_on_keys(link, &note);
    else
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "it sent a malformed note");
}
