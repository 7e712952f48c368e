/* `ferrule doctor` becomes the program in doctor/, which has libraries of its own. */
#include "commands.h"
#include "prefix.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int doctor_main(int argc, char **argv)
{
    (void)argc;
    char *prefix = prefix_find();
    if (!prefix)
        return EXIT_USAGE;
    char *program = text_format("%s/" FERRULE_LIBDIR "/libexec/ferrule-doctor", prefix);
    execv(program, argv);
    if (errno == ENOENT)
        fputs("ferrule doctor: this build has no doctor, which needs libelf and minizip\n", stderr);
    else
        fprintf(stderr, "ferrule doctor: cannot run %s: %s\n", program, strerror(errno));
    free(program);
    free(prefix);
    return EXIT_USAGE;
}
