#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int enter_folder(void **state)
{
    char *folder = strdup("/tmp/ferrule-companions-XXXXXX");
    *state = folder;
    return !folder || !mkdtemp(folder) || chdir(folder) != 0 || clearenv() != 0 ||
           setenv("UCX_LOG_FILE", "log", 1) != 0;
}

int leave_folder(void **state)
{
    expect_log(0, "");
    unlink("ucx.conf");
    int failed = chdir("/") != 0 || rmdir(*state) != 0;
    free(*state);
    return failed;
}

void expect_log(int count, const char *text)
{
    FILE *log = fopen("log", "r");
    unlink("log");
    for (char line[2048]; log && fgets(line, sizeof line, log); count--) {
        if (count <= 0 || !strstr(line, text))
            fail_msg("the log has an unexpected line: %s", line);
    }
    if (log)
        fclose(log);
    if (count > 0)
        fail_msg("the log lacks '%s'", text);
}
