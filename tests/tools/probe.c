/*
 * A client that is tied to another UCX by DT_RPATH. It opens the libraries that its arguments
 * name, then reports who answers its calls, what is mapped, and its environment.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static int report_mappings(FILE *report)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        return -1;
    for (char line[8192]; fgets(line, sizeof line, maps);) {
        const char *path = strchr(line, '/');
        if (path)
            fprintf(report, "mapped %s", path);
    }
    return fclose(maps);
}

/* Ranks share one standard output, so each reports to a file of its own in the working folder. */
static FILE *create_report(void)
{
    char name[32];
    snprintf(name, sizeof name, "%d.report", (int)getpid());
    return fopen(name, "w");
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (!dlopen(argv[i], RTLD_NOW)) {
            fprintf(stderr, "%s\n", dlerror());
            return EXIT_FAILURE;
        }
    }

    FILE *report = create_report();
    if (!report)
        return EXIT_FAILURE;
    fprintf(report, "version %s\n", ucp_get_version_string());
    for (char **variable = environ; *variable; variable++) {
        if (!strchr(*variable, '\n'))
            fprintf(report, "variable %s\n", *variable);
    }
    int status = report_mappings(report);
    return fclose(report) == 0 && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
