#include "transport/ofi/choice.h"

#include <string.h>

#include "base/descriptor.h"
#include "base/footprint.h"
#include "base/log.h"
#include "base/mention.h"
#include "mem/memory.h"

/* libfabric does not say why it passes over a card. This is by far the commonest cause. */
static void add_missing_address(char obstacle[FR_REASON_SIZE], const fr_host_cards *cards)
{
    const fr_host_card *lacking = NULL;
    for (unsigned i = 0; i < cards->count; i++) {
        const fr_host_card *card = &cards->each[i];
        if (!card->obstacle && !card->lacks_address)
            return;
        if (!card->obstacle && !lacking)
            lacking = card;
    }
    size_t length = strlen(obstacle);
    if (lacking)
        snprintf(obstacle + length, FR_REASON_SIZE - length,
                 "; %s has no IP address, which verbs needs", lacking->name);
}

/* The criteria come with their picker, and the rest is filled in here. */
static fr_fabric_provider *ask_module(const fr_fabric_ops *ops, const fr_settings *settings,
                                      fr_fabric_criteria criteria, fr_fabric_traits *traits,
                                      char reason[FR_REASON_SIZE])
{
    criteria.software = settings->transports & FR_TLS_OFI;
    criteria.strict = settings->ofi_strict;
    criteria.device_memory = fr_memory_devices_listed(settings);
    criteria.gpu_in_use = fr_gpu_is_in_use();
    fr_footprint *before = fr_footprint_take();
    if (!before) {
        snprintf(reason, FR_REASON_SIZE, "out of memory");
        return NULL;
    }
    fr_fabric_provider *provider = ops->choose(&criteria, traits, reason, FR_REASON_SIZE);
    fr_footprint_restore(before);
    return provider;
}

static void choose(fr_ofi_choice *choice, fr_picker *picker)
{
    const fr_settings *settings = picker->settings;
    choice->made = true;
    choice->ops =
        fr_module_load("ofi", settings->module_dir, FR_FABRIC_INTERFACE, choice->obstacle);
    if (!choice->ops)
        return;
    choice->provider = ask_module(choice->ops, settings,
                                  (fr_fabric_criteria){.pick = fr_pick_offer, .picker = picker},
                                  &choice->traits, choice->obstacle);
    if (choice->provider) {
        choice->seat = picker->seat;
        choice->further = picker->further;
        choice->obstacle[0] = '\0';
        return;
    }
    fr_fd_close(picker->seat);
    if (!choice->obstacle[0])
        snprintf(choice->obstacle, sizeof choice->obstacle, "%s", picker->refusal);
    add_missing_address(choice->obstacle, picker->cards);
}

void fr_ofi_choice_init(fr_ofi_choice *choice)
{
    *choice = (fr_ofi_choice){.traits.device = "libfabric"};
    fr_locality_observe(&choice->locality);
}

void fr_ofi_warn_of_obstacle(const char *obstacle, bool has_tcp)
{
    if (fr_is_first_mention("no fabric", obstacle))
        fr_warn("not using RDMA, so %s: %s",
                has_tcp ? "falling back to TCP" : "other hosts are out of reach", obstacle);
}

bool fr_ofi_choose(fr_ofi_choice *choice, const fr_transport *transport)
{
    if (choice->made)
        return choice->provider;
    const fr_transports *transports = transport->transports;
    const fr_ofi_survey *survey = transport->finding->details;
    if (!choice->locality.gpu[0]) /* many programs pick their GPU only after MPI_Init */
        fr_gpu_name_current(choice->locality.gpu);
    choose(choice, &(fr_picker){transports->settings, &transports->resources->network,
                                &survey->cards, &choice->locality, .takes_seat = true, .seat = -1});
    if (choice->provider)
        fr_info("the worker takes %s, through libfabric's %s provider", choice->traits.device,
                choice->traits.provider);
    else
        fr_ofi_warn_of_obstacle(choice->obstacle, !(transports->self.flags & FR_WORKER_NO_TCP));
    return choice->provider;
}

static const fr_fabric_offer *pick_again(void *arg, const fr_fabric_offer *offers, unsigned count)
{
    const fr_fabric_offer *wanted = arg;
    for (const fr_fabric_offer *offer = offers; offer < offers + count; offer++) {
        if (!offer->failed && offer->protocol == wanted->protocol &&
            strcmp(offer->provider, wanted->provider) == 0 &&
            strcmp(offer->device, wanted->device) == 0 &&
            memcmp(&offer->address, &wanted->address, sizeof offer->address) == 0)
            return offer;
    }
    return NULL;
}

fr_fabric_provider *fr_ofi_choose_further(const fr_ofi_choice *choice, const fr_settings *settings,
                                          unsigned index, uint32_t *device_types,
                                          char reason[FR_REASON_SIZE])
{
    fr_fabric_offer wanted = choice->further.offers[index];
    fr_fabric_traits traits = {0};
    fr_fabric_provider *provider =
        ask_module(choice->ops, settings,
                   (fr_fabric_criteria){.pick = pick_again, .picker = &wanted}, &traits, reason);
    if (!provider && !reason[0])
        snprintf(reason, FR_REASON_SIZE, "libfabric no longer offers it");
    *device_types = traits.device_types;
    return provider;
}

void fr_ofi_choice_fini(fr_ofi_choice *choice)
{
    if (!choice->provider)
        return;
    choice->ops->release(choice->provider);
    choice->provider = NULL;
    fr_fd_close(choice->seat);
}

void fr_ofi_try_choosing(fr_ofi_survey *survey, const fr_settings *settings,
                         const fr_network *network)
{
    fr_ofi_choice *trial = &survey->trial;
    fr_ofi_choice_init(trial);
    choose(trial, &(fr_picker){settings, network, &survey->cards, &trial->locality,
                               .verdicts = survey->verdicts, .seat = -1});
    fr_ofi_choice_fini(trial);
}
