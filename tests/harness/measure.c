#include "measure.h"

#include <dirent.h>
#include <malloc.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#ifdef HARNESS_SANITIZED
static const bool sanitized = true;
#else
static const bool sanitized = false;
#endif

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A process that is held up for the whole of a short wait must still get its passes. */
void progress_for(role *me, double seconds)
{
    const double most_for_a_pass = 0.005, most_owed = 0.1;
    double now = seconds_now(), end = now + seconds;
    for (double owed = seconds < most_owed ? seconds : most_owed; now < end || owed > 0;) {
        progress(me);
        double taken = seconds_now() - now;
        owed -= taken < most_for_a_pass ? taken : most_for_a_pass;
        now += taken;
    }
}

void compare_time(double limit, double since)
{
    double taken = seconds_now() - since;
    if (taken > limit)
        fail_test("%.2f seconds have passed, and the limit is %.2f", taken, limit);
}

unsigned count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    check(folder);
    unsigned count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count - 1;
}

static unsigned count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    check(maps);
    unsigned count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:ferrule") != NULL;
    fclose(maps);
    return count;
}

footprint measure_footprint(void)
{
    struct mallinfo2 heap = sanitized ? (struct mallinfo2){0} : mallinfo2();
    return (footprint){count_descriptors(), count_mappings(), heap.uordblks + heap.hblkhd};
}

void await_footprint(role *me, footprint before)
{
    for (double deadline = seconds_now() + 8;; progress_for(me, 0.001)) {
        footprint now = measure_footprint();
        if (now.descriptors <= before.descriptors && now.mappings <= before.mappings)
            return;
        if (seconds_now() > deadline)
            fail_test("%u descriptors and %u mappings have become %u and %u", before.descriptors,
                      before.mappings, now.descriptors, now.mappings);
    }
}

size_t peak_resident_size(void)
{
    struct rusage usage;
    check(getrusage(RUSAGE_SELF, &usage) == 0);
    return sanitized ? 0 : (size_t)usage.ru_maxrss * KIB;
}

unsigned count_occurrences(const char *text, const char *part)
{
    unsigned count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

const char *take_line(const char *part)
{
    const char *output = take_output();
    check_contains(output, "] Ferrule ");
    check_contains(output, part);
    if (count_occurrences(output, "\n") != 1)
        fail_test("one line was expected, not these:\n%s", output);
    return output;
}
