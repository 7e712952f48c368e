/* The jobs that describe one end. Each prints its lines of the report. */
#ifndef FERRULE_PERF_CHECK_SURVEY_H
#define FERRULE_PERF_CHECK_SURVEY_H

#include "perf/check/job.h"

/* As UCX_TLS and the list of devices spell them. */
extern const char *const check_part_names[CHECK_PARTS];

/* The versions, the limit on locked memory, and the settings but for any that may be secret. */
void check_survey_host(const check_job *job, int control, check_findings *findings);

/* Starts CUDA and names its device in the findings. It fails if there is none. */
void check_survey_cuda(const check_job *job, int control, check_findings *findings);

/* What `ferrule info` shows. It also finds the obstacles. */
void check_survey_devices(const check_job *job, int control, check_findings *findings);

#endif
