/* libFuzzer's entry points, and what keeps the engine harmless and repeatable under them. */
#ifndef FUZZ_SANDBOX_H
#define FUZZ_SANDBOX_H

#include "input.h"

/* To the engine, every other process has this much memory, all zeros, from address zero. */
#define PEER_MEMORY ((size_t)1 << 20)

/* Starts the engine's random numbers again, so that ids, secrets and tokens are as in the seeds. */
void rewind_randomness(void);

/*
 * From then on, the engine's time passes only as it is read or skipped, whatever the machine's
 * load. The caller must run the worker's timers.
 */
void take_over_clock(void);
void skip_time(uint64_t nanoseconds);

/* With --seeds=FOLDER, the target writes its seeds there and starts from them. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
