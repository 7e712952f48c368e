/* Reading a fuzzer's input, and writing the seeds that it starts from. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at;
    size_t left;
} input;

/* Each target defines these two. */
void try_input(input *in);
void write_seeds(void);

/* Past the end of the input there are only zeros. */
void take(input *in, void *to, size_t length);
uint8_t take_byte(input *in);

/* The next `length` bytes, or as many as are left. */
input take_part(input *in, size_t length);

void seed_add(const void *bytes, size_t length);
void seed_add_byte(unsigned byte);
void seed_end(void);

/* Has write_seeds() fill `folder`, and returns the option that names those files to libFuzzer. */
char *sow(const char *folder);

/* A broken promise is a finding, like a crash. */
#define require(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))
_Noreturn void broken(const char *file, int line, const char *condition);

#endif
