/* What a context knows of the fabric, and how `ferrule info` shows it. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "mem/memory.h"
#include "transport/ofi/choice.h"
#include "transport/tcp/tcp.h"

enum {
    DETAIL_SIZE = 256
};

/* Surveying */

static const char *obstacle_to_cards(const fr_host_cards *cards)
{
    bool named = false;
    for (unsigned i = 0; i < cards->count; i++) {
        if (!cards->each[i].obstacle)
            return NULL;
        named |= strcmp(cards->each[i].obstacle, FR_NOT_NAMED) != 0;
    }
    return named ? FR_ALL_PORTS_DOWN : cards->count ? FR_NOT_NAMED : "there is no RDMA device";
}

/*
 * With no TCP to fall back on, a fault is best found at once. But libfabric decides as it starts
 * whether it will ever handle device memory, so it waits if the program may yet turn to a GPU.
 */
static bool should_try_at_once(const fr_settings *settings)
{
    return !(settings->transports & FR_TLS_TCP) &&
           !(fr_memory_devices_listed(settings) && fr_gpu_is_present() && !fr_gpu_is_in_use());
}

/* UCX_NET_DEVICES=mlx5_0:1 says where the data goes. Control connections must go somewhere too. */
static ucs_status_t use_any_interface(fr_resources *resources, const fr_settings *settings,
                                      fr_finding *finding)
{
    fr_settings unrestricted = *settings;
    unrestricted.net_devices = "all";
    fr_network network;
    ucs_status_t status = fr_network_survey(&network, &unrestricted);
    if (status != UCS_OK)
        return status;
    fr_network_fini(&resources->network);
    resources->network = network;
    if (fr_tcp_network_obstacle(&network))
        finding->obstacle = "it needs an IP interface too, and none is up";
    return UCS_OK;
}

ucs_status_t fr_ofi_survey_host(fr_resources *resources, const fr_settings *settings,
                                fr_finding *finding)
{
    if (!(settings->transports & FR_TLS_FABRIC)) {
        finding->obstacle = FR_NOT_LISTED;
        return UCS_OK;
    }
    fr_ofi_survey *survey = finding->details = calloc(1, sizeof *survey);
    if (!survey || !fr_host_cards_survey(&survey->cards, settings, &resources->network) ||
        !(survey->verdicts = calloc(survey->cards.count + 1, sizeof *survey->verdicts)))
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a context");
    if (!(settings->transports & FR_TLS_OFI))
        finding->obstacle = obstacle_to_cards(&survey->cards);
    if (!finding->obstacle && (resources->thorough || should_try_at_once(settings))) {
        fr_ofi_try_choosing(survey, settings, &resources->network);
        finding->obstacle = survey->trial.obstacle[0] ? survey->trial.obstacle : NULL;
    }
    if (!finding->obstacle && fr_tcp_network_obstacle(&resources->network))
        return use_any_interface(resources, settings, finding);
    return UCS_OK;
}

void fr_ofi_warn(const fr_resources *resources, const fr_settings *settings,
                 const fr_finding *finding)
{
    (void)resources, (void)settings;
    const fr_ofi_survey *survey = finding->details;
    if (survey && survey->trial.obstacle[0])
        fr_ofi_warn_of_obstacle(finding->obstacle, false);
}

void fr_ofi_release(fr_finding *finding)
{
    fr_ofi_survey *survey = finding->details;
    if (survey) {
        fr_host_cards_fini(&survey->cards);
        free(survey->verdicts);
    }
    free(survey);
}

/* Listing */

static void list(const char *device, const char *detail, const char *obstacle,
                 ferrule_device_visitor_t visit, void *arg)
{
    fr_list_device((ferrule_device_t){"ofi", device, "network", 0, detail}, obstacle, visit, arg);
}

static unsigned count_verdicts(const fr_ofi_survey *survey, fr_card_verdict verdict)
{
    unsigned count = 0;
    for (unsigned i = 0; i < survey->cards.count; i++)
        count += survey->verdicts[i] == verdict;
    return count;
}

static const char *reference_point(const fr_ofi_survey *survey)
{
    return survey->trial.locality.gpu[0] ? "this thread's GPU" : "this thread's cores";
}

static void list_chosen(const fr_ofi_survey *survey, ferrule_device_visitor_t visit, void *arg)
{
    const fr_fabric_traits *traits = &survey->trial.traits;
    unsigned equals = count_verdicts(survey, FR_CARD_NEAREST);
    char detail[DETAIL_SIZE];
    if (equals > 1)
        snprintf(detail, sizeof detail, "%s; chosen, in turn among the %u nearest to %s",
                 traits->provider, equals, reference_point(survey));
    else if (count_verdicts(survey, FR_CARD_FARTHER))
        snprintf(detail, sizeof detail, "%s; chosen, as the nearest to %s", traits->provider,
                 reference_point(survey));
    else
        snprintf(detail, sizeof detail, "%s%s", traits->provider,
                 equals ? "; chosen, as the only usable card" : "");
    list(traits->device, detail, NULL, visit, arg);
}

static const char *obstacle_in(fr_card_verdict verdict, const fr_host_card *card)
{
    switch (verdict) {
    case FR_CARD_NOT_OFFERED:
        return card->lacks_address ? "it has no IP address, which verbs needs"
                                   : "libfabric has no usable provider for it";
    case FR_CARD_DOWN:
        return FR_PORTS_DOWN;
    case FR_CARD_FAILED:
        return "it does not open";
    case FR_CARD_ON_OTHER_NETWORK:
        return "it is not known to reach the first card's network; see FERRULE_OFI_ROUTED";
    default:
        return NULL;
    }
}

static bool is_further(const fr_ofi_choice *choice, const fr_host_card *card)
{
    for (unsigned i = 0; i < choice->further.count; i++) {
        if (strcmp(choice->further.offers[i].device, card->name) == 0)
            return true;
    }
    return false;
}

static void list_passed_over(const fr_ofi_survey *survey, unsigned index,
                             ferrule_device_visitor_t visit, void *arg)
{
    const fr_host_card *card = &survey->cards.each[index];
    fr_card_verdict verdict = survey->verdicts[index];
    char detail[DETAIL_SIZE];
    snprintf(detail, sizeof detail, "%s; %s %s", survey->trial.traits.provider,
             verdict == FR_CARD_NEAREST ? "as near to" : "farther from", reference_point(survey));
    const char *obstacle = card->obstacle ? card->obstacle : obstacle_in(verdict, card);
    if (verdict == FR_CARD_ON_OTHER_NETWORK && is_further(&survey->trial, card))
        obstacle = "it is not known to reach the first card's network, and so only shares long "
                   "transfers; see FERRULE_OFI_ROUTED";
    list(card->name, detail, obstacle, visit, arg);
}

/* Open MPI has every context listed, so this must not load libfabric. */
void fr_ofi_list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg)
{
    (void)resources;
    const fr_ofi_survey *survey = finding->details;
    unsigned count = survey ? survey->cards.count : 0;
    bool chosen = survey && survey->trial.made && !finding->obstacle;
    if (chosen)
        list_chosen(survey, visit, arg);
    else if (!count)
        list("libfabric", "", finding->obstacle, visit, arg);
    for (unsigned i = 0; i < count; i++) {
        const fr_host_card *card = &survey->cards.each[i];
        if (!chosen)
            list(card->name, "", card->obstacle ? card->obstacle : finding->obstacle, visit, arg);
        else if (strcmp(card->name, survey->trial.traits.device) != 0)
            list_passed_over(survey, i, visit, arg);
    }
}
