/*
 * Whether a context may use the fabric, and which provider and card each of its workers has.
 *
 * A context only reads sysfs. A worker loads libfabric and chooses for itself, at its first link
 * over the fabric, so workers share nothing here that changes.
 */
#ifndef FR_TRANSPORT_OFI_CHOICE_H
#define FR_TRANSPORT_OFI_CHOICE_H

#include "base/module.h"
#include "transport/ofi/fabric.h"
#include "transport/ofi/picker.h"
#include "transport/transport.h"

typedef struct {
    fr_locality locality;
    bool made;
    int seat; /* see fr_picker; valid while there is a provider */
    const fr_fabric_ops *ops;
    fr_fabric_provider *provider; /* null if there is none to use */
    fr_fabric_traits traits;
    fr_further_cards further;
    char obstacle[FR_REASON_SIZE]; /* empty if one was found */
} fr_ofi_choice;

/* The details of the transport's finding. There are none if UCX_TLS leaves it out. */
typedef struct {
    fr_host_cards cards;
    fr_ofi_choice trial;       /* what a worker would choose, if the survey has tried that */
    fr_card_verdict *verdicts; /* of the trial */
} fr_ofi_survey;

/* choice.c */

/* Notes where the calling thread computes, for the worker that it is creating. */
void fr_ofi_choice_init(fr_ofi_choice *choice);

/* Whether the worker has a provider. The first call decides, and warns if there is none. */
bool fr_ofi_choose(fr_ofi_choice *choice, const fr_transport *transport);
void fr_ofi_choice_fini(fr_ofi_choice *choice);

/* One of the further cards, for the caller to release. Null, with the reason, if it has gone. */
fr_fabric_provider *fr_ofi_choose_further(const fr_ofi_choice *choice, const fr_settings *settings,
                                          unsigned index, uint32_t *device_types,
                                          char reason[FR_REASON_SIZE]);

/* Fills in the trial and the verdicts. Logs nothing. */
void fr_ofi_try_choosing(fr_ofi_survey *survey, const fr_settings *settings,
                         const fr_network *network);

/* Warns that the process does without RDMA, once for each obstacle. */
void fr_ofi_warn_of_obstacle(const char *obstacle, bool has_tcp);

/* survey.c: the transport's operations for a context. */
ucs_status_t fr_ofi_survey_host(fr_resources *resources, const fr_settings *settings,
                                fr_finding *finding);
void fr_ofi_warn(const fr_resources *resources, const fr_settings *settings,
                 const fr_finding *finding);
void fr_ofi_list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg);
void fr_ofi_release(fr_finding *finding);

#endif
