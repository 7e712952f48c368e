#include "base/memory_limit.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/system.h"

/* A group is bound by each of its ancestors too, and a container may see only the topmost. */
static size_t limit_along(const char *mount, char *group, const char *file)
{
    size_t limit = SIZE_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[PATH_MAX], text[32];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s/%s", mount, group, file);
        size_t bytes = fr_read_text(path, text, sizeof text) ? strtoull(text, NULL, 10) : 0;
        if (bytes) /* "max" reads as zero */
            limit = fr_min(limit, bytes);
    }
    return limit;
}

/* Each line is "id:controllers:path". The second version of control groups names no controller. */
static size_t control_group_limit(void)
{
    char text[4096], *rest = text;
    size_t limit = SIZE_MAX;
    if (!fr_read_text("/proc/self/cgroup", text, sizeof text))
        return limit;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        size_t found = SIZE_MAX;
        if (line && !controllers[0])
            found = limit_along("/sys/fs/cgroup", line, "memory.max");
        else if (line && strstr(controllers, "memory"))
            found = limit_along("/sys/fs/cgroup/memory", line, "memory.limit_in_bytes");
        limit = fr_min(limit, found);
    }
    return limit;
}

static size_t resource_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
}

size_t fr_memory_limit(void)
{
    size_t host = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return fr_min(fr_min(host, control_group_limit()),
                  fr_min(resource_limit(RLIMIT_AS), resource_limit(RLIMIT_DATA)));
}
