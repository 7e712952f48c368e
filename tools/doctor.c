/* `ferrule doctor` becomes the program in doctor/, which has libraries of its own. */
#include "commands.h"
#include "prefix.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The loader's variables are there to be examined, and must not act on the doctor itself. */
static char *variable_as_option(const char *variable, const char *option)
{
    const char *value = getenv(variable);
    char *word = text_format("%s=%s", option, value ? value : "");
    unsetenv(variable);
    return word;
}

static int execute(const char *program, int argc, char **argv)
{
    char **words = calloc((size_t)argc + 3, sizeof *words);
    if (!words)
        return errno;
    words[0] = argv[0];
    words[1] = variable_as_option("LD_PRELOAD", "--preload");
    words[2] = variable_as_option("LD_LIBRARY_PATH", "--library-path");
    memcpy(words + 3, argv + 1, (size_t)(argc - 1) * sizeof *words);
    execv(program, words);
    int error = errno;
    free(words[1]);
    free(words[2]);
    free(words);
    return error;
}

int doctor_main(int argc, char **argv)
{
    char *prefix = prefix_find();
    if (!prefix)
        return EXIT_USAGE;
    char *program = text_format("%s/" FERRULE_LIBDIR "/libexec/ferrule-doctor", prefix);
    int error = execute(program, argc, argv);
    if (error == ENOENT)
        fputs("ferrule doctor: this build has no doctor, which needs libelf, minizip and Jansson\n",
              stderr);
    else
        fprintf(stderr, "ferrule doctor: cannot run %s: %s\n", program, strerror(error));
    free(program);
    free(prefix);
    return EXIT_USAGE;
}
