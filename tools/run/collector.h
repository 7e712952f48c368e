/* The process that keeps a job's boards for `ferrule run --report`, and prints their summary. */
#ifndef FERRULE_TOOLS_RUN_COLLECTOR_H
#define FERRULE_TOOLS_RUN_COLLECTOR_H

/* What the collector is told. If its socket closes first, the job has died of SIGKILL. */
typedef struct {
    enum {
        JOB_NOT_STARTED,
        JOB_SIGNALLED, /* it may be about to end, so this is the time to see what it waits for */
        JOB_ENDED,
    } kind;
    int status; /* of one that has ended, as from wait() */
} job_event;

/* Returns the socket that workers will find through the environment, or -1. */
int collector_listen(void);

/* Returns once the job has ended and the summary is out. */
void collector_run(int listener, int events, const char *command);

#endif
