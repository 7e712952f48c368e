/*
 * Finding out by which keys the peer's further cards know its memory. A region's are asked for
 * once, and stay with the remote key. Answers come in the order of their questions.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/ofi/ofi.h"

/* The initiator */

fr_rail_keys *fr_ofi_keys_of(fr_rkey *key)
{
    uint64_t worker = key->card.key.worker;
    if (!key->card.rails && (key->card.rails = calloc(1, sizeof *key->card.rails)))
        key->card.rails->worker = worker;
    return key->card.rails && key->card.rails->worker == worker ? key->card.rails : NULL;
}

void fr_ofi_ask_for_keys(fr_ofi_link *link, const fr_transfer *transfer, fr_rail_keys *keys,
                         unsigned rails)
{
    fr_ofi_striping *striping = &link->striping;
    uint8_t wanted = 0;
    for (unsigned rail = 1; rail < FR_MAX_RAILS; rail++) {
        if (rails & UCS_BIT(rail))
            wanted |= UCS_BIT(link->peer->paths[rail].peer_rail) & ~keys->asked;
    }
    if (!wanted || striping->question_count == FR_OFI_MOST_QUESTIONS)
        return;
    fr_rkey *key = transfer->rkey;
    fr_ofi_rail_note question = {FR_OFI_ASK_KEYS, .rails = wanted, .of_region = key != NULL};
    if (key) {
        key->holders++;
        question.subject = (fr_ofi_subject){key->region, key->guard.value, key->length};
    } else {
        question.subject =
            (fr_ofi_subject){transfer->address, transfer->grant->key, transfer->length};
    }
    keys->asked |= wanted;
    striping->questions[striping->question_count].keys = keys;
    striping->questions[striping->question_count++].held = key;
    fr_ofi_send_note(link, &question);
}

static void end_question(fr_ofi_striping *striping)
{
    if (striping->questions->held)
        fr_rkey_drop(striping->questions->held);
    memmove(striping->questions, striping->questions + 1,
            --striping->question_count * sizeof *striping->questions);
}

void fr_ofi_on_keys(fr_ofi_link *link, const fr_ofi_rail_note *note)
{
    fr_rail_keys *keys = link->striping.questions->keys;
    for (unsigned rail = 1; keys && rail < FR_MAX_RAILS; rail++) {
        if (note->rails & UCS_BIT(rail)) {
            keys->places[rail] = note->places[rail];
            keys->known |= UCS_BIT(rail);
        }
    }
    end_question(&link->striping);
}

void fr_ofi_cancel_questions(fr_ofi_link *link, const fr_rail_keys *keys)
{
    for (unsigned i = 0; i < link->striping.question_count; i++) {
        if (link->striping.questions[i].keys == keys)
            link->striping.questions[i].keys = NULL;
    }
}

/* A remote key may outlive the link, and another can then ask again. */
void fr_ofi_end_questions(fr_ofi_link *link)
{
    for (fr_ofi_striping *striping = &link->striping; striping->question_count;) {
        if (striping->questions->keys)
            striping->questions->keys->asked = striping->questions->keys->known;
        end_question(striping);
    }
}

/* The target */

static bool expose_region(fr_ofi *ofi, const fr_ofi_subject *subject, unsigned rail,
                          fr_fabric_place *place)
{
    fr_region *region =
        fr_region_hold(ofi->transport.transports->regions, subject->name, subject->proof);
    if (!region)
        return false;
    bool exposed = region->length == subject->length && fr_ofi_expose_on(ofi, rail, region, place);
    fr_region_drop(region);
    return exposed;
}

void fr_ofi_on_ask_keys(fr_ofi_link *link, const fr_ofi_rail_note *note)
{
    fr_ofi *ofi = link->ofi;
    const fr_settings *settings = ofi->transport.transports->settings;
    unsigned limit = note->of_region ? settings->rma_rails : settings->rndv_rails;
    fr_ofi_rail_note answer = {.kind = FR_OFI_KEYS};
    for (unsigned rail = 1; rail < limit; rail++) {
        if (!(note->rails & UCS_BIT(rail)) || !ofi->rails[rail].fabric)
            continue;
        if (note->of_region ? expose_region(ofi, &note->subject, rail, &answer.places[rail])
                            : fr_ofi_extend_grant(link, &note->subject, rail, &answer.places[rail]))
            answer.rails |= UCS_BIT(rail);
    }
    fr_ofi_send_note(link, &answer);
}
