/* The words of a verdict. A sentence that may be empty starts with a space, to follow another. */
#ifndef FERRULE_TOOLS_INSPECT_VERDICT_SENTENCES_H
#define FERRULE_TOOLS_INSPECT_VERDICT_SENTENCES_H

#include "waits.h"

/* "tag 4343", "a flush" */
const char *sentences_object(const wait_graph *graph, const wait_edge *wait);

/* "rank 1", "any rank", "rank 1 of communicator 3" */
const char *sentences_target(const wait_graph *graph, const wait_edge *wait);

/* "rank 0 has waited 41 s for tag 4343 from rank 1." and what lies unreceived there. */
const char *sentences_wait(const wait_graph *graph, const wait_edge *wait);

/* Several waits in one sentence, without its full stop. Of many it gives the first few. */
const char *sentences_waits(const wait_graph *graph, wait_edge *const *waits, size_t count);

/* "rank 1 is stopped, and has been away for 41 s." */
const char *sentences_state(const wait_graph *graph, const party *subject);

/* " The budget of rank 1 holds it back...", for a link that is held. */
const char *sentences_budget(const wait_graph *graph, const report_worker *sender,
                             const report_peer *link);

/* "rank" or "process", in the right number. */
const char *sentences_members(const wait_graph *graph, size_t count);

#endif
