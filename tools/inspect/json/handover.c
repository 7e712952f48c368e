/* The command's json_read(), which leaves the work to the program in join/. */
#include "prefix.h"
#include "read.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool json_read(report *all, const char *path, char **argv)
{
    const char *why = "Ferrule's files cannot be found";
    char *prefix = prefix_find();
    if (prefix) {
        const char *program =
            report_format(all, "%s/" FERRULE_LIBDIR "/libexec/ferrule-join", prefix);
        free(prefix);
        execv(program, argv);
        int error = errno;
        why = error == ENOENT ? "this build of Ferrule was made without Jansson, which reads JSON"
                              : report_format(all, "cannot run %s: %s", program, strerror(error));
    }
    report_add_note(
        all, report_format(all, "Cannot read %s: %s.", report_text(all, path, SIZE_MAX), why));
    return false;
}
