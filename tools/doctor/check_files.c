/* Files that are damaged, and libraries that cannot be found. */
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "ucx.h"

/* What comes with a device or a site, and is meant to be absent elsewhere. */
static const char drivers[] =
    "libcuda.so* libcudart.so* libnvidia-* libnvcuvid.so* libgdrapi.so* libamdhip64.so* "
    "libhsa-runtime* librocm_smi* libze_loader.so* libOpenCL.so* libibverbs.so* librdmacm.so* "
    "libibumad.so* libmlx5.so* libefa.so* libcxi.so* libpsm* libxpmem.so* libfabric.so* "
    "libpmix.so* libpmi.so* libpmi2.so* libnccl.so* libhcoll.so* libsharp* libfuse3.so*";

/* Of those, what a Python package should have required. */
static const char toolkits[] = "libcudart.so* libnccl.so*";

static bool check_damage(const examination *exam, const object *one)
{
    const char *damage = image_damage(one->file, (size_t)sysconf(_SC_PAGESIZE));
    if (damage)
        findings_note(
            exam->found,
            (finding){.severity = ERROR,
                      .kind = "damaged-file",
                      .subject = one->file->shown,
                      .stops_load = true,
                      .spoilt = package_of(one->file),
                      .summary = phrase("%s is damaged: %s", base_name(one->file->shown), damage),
                      .why = one->loader ? phrase("It is %s.", describe_choice(one)) : NULL,
                      .consequence = "The loader refuses it, or crashes before main() runs.",
                      .cure = "Install it afresh. If patchelf or auditwheel has edited it, link it "
                              "with its final run path instead, or with -pie -Wl,-z,separate-code; "
                              "or patch the original with patchelf 0.18."},
            one);
    return !one->file->unreadable;
}

/* The way from one folder to another, for a run path. */
static const char *relative_path(const char *from, const char *to)
{
    const char *up = "";
    for (; strcmp(from, to) != 0 && !is_under(to, from); from = folder_of(from))
        up = phrase("%s/..", up);
    return phrase("$ORIGIN%s%s", up, strcmp(from, "/") == 0 ? to : to + strlen(from));
}

static const char *top_package(const image *file)
{
    const char *site = strstr(file->path, "-packages/");
    const char *name = site ? site + strlen("-packages/") : "";
    return phrase("%.*s", (int)strcspn(name, "/."), name);
}

/* A library on its own may yet be given the missing one by whoever loads it. */
static severity judge(const examination *exam, const need *missing, image *nearby)
{
    image *root = exam->process->root->file;
    if (missing->refused)
        return ERROR;
    bool may_come_with_another_wheel = exam->target->requires_wheels && !nearby;
    if (exam->is_program)
        return may_come_with_another_wheel ? WARNING : ERROR;
    if (!nearby && matches_any(drivers, missing->name))
        return matches_any(toolkits, missing->name) && is_python_extension(root) ? WARNING : NOTE;
    if (exam->target->kind == ONE_FILE)
        return ERROR;
    if (exam->is_linked ||
        matches_any("libmpi*", missing->name)) /* there may be one for each MPI */
        return WARNING;
    if (nearby && is_ferrule(nearby)) /* which its users load first */
        return WARNING;
    if (is_python_extension(root)) {
        /* A package's Python code may load what another package ships. */
        if (nearby)
            return dead_run_path(missing->by) && (exam->target->kind == WHEEL ||
                                                  !strcmp(top_package(root), top_package(nearby)))
                       ? ERROR
                       : WARNING;
        return may_come_with_another_wheel ? WARNING : ERROR;
    }
    if (nearby && !dead_run_path(missing->by))
        return WARNING;
    return nearby || opener_of(exam->target, root) ? ERROR : WARNING;
}

static const char *explain(const need *missing, const image *nearby)
{
    if (missing->refused)
        return phrase("The search stops at %s, which is not a shared library.", missing->refused);
    const char *dead = dead_run_path(missing->by);
    const char *why = dead ? phrase("Its run path names %s, which does not exist.", dead)
                      : strchr(missing->name, '/')
                          ? "There is no such file."
                          : "It is on no run path, nor on LD_LIBRARY_PATH, nor among the system's.";
    if (missing->skipped)
        why = phrase("%s %s is for another kind of machine.", why, missing->skipped);
    return nearby ? phrase("%s There is a copy at %s.", why, nearby->shown) : why;
}

static const char *suggest(const need *missing, image *nearby, severity level)
{
    const image *asker = missing->by->file;
    if (missing->refused)
        return phrase("Remove or replace %s.", missing->refused);
    if (level == NOTE)
        return "Nothing, unless you need this plug-in; then install its driver.";
    if (!nearby)
        return phrase("Install %s, or put its folder on LD_LIBRARY_PATH.", missing->name);
    if (is_ferrule(nearby))
        return "Start it with `ferrule run`, or call ferrule.load_library() first.";
    const char *way = relative_path(folder_of(asker->path), folder_of(nearby->path));
    return phrase("Add '%s' to the run path of %s: link with -Wl,-rpath, or use patchelf "
                  "--add-rpath.",
                  way, base_name(asker->path));
}

static void report_missing(const examination *exam, const need *missing)
{
    static const char *const consequences[] = {
        [NOTE] = "This optional part is not available.",
        [WARNING] = "It fails to load, unless whatever opens it has loaded that library first.",
        [ERROR] = "It fails to load.",
    };
    image *nearby = target_nearby(exam->target, missing->name, missing->by->file);
    const package *spoilt = missing->refused ? package_at(tidy_path(missing->refused))
                                             : package_that_lost(missing->name, missing->by->file);
    severity level = spoilt ? ERROR : judge(exam, missing, nearby);
    /* It loads in the company that it keeps, or the file that links it has been told why not. */
    if (level == WARNING && exam->is_linked && nearby)
        return;
    findings_note(
        exam->found,
        (finding){.severity = level,
                  .kind = "missing-library",
                  .subject = missing->name,
                  .summary = phrase("%s cannot be found", missing->name),
                  .why = spoilt && !missing->refused
                             ? phrase("The package %s installed it, and it has gone.", spoilt->name)
                             : explain(missing, nearby),
                  .consequence = consequences[level],
                  .cure = spoilt ? phrase("Install %s afresh.", spoilt->name)
                                 : suggest(missing, nearby, level),
                  .stops_load = true,
                  .is_about_ucx = is_ucx_name(missing->name),
                  .absent = missing->name,
                  .meant = spoilt ? NULL : nearby,
                  .spoilt = spoilt},
        missing->by);
}

/* A package's library has gone, and the system's is silently taken in its place. */
static void check_substitute(const examination *exam, const need *wanted)
{
    const object *got = wanted->found;
    const package *spoilt = got->route == BY_CACHE || got->route == BY_DEFAULT
                                ? package_that_lost(wanted->name, wanted->by->file)
                                : NULL;
    if (spoilt)
        findings_note(exam->found,
                      (finding){.severity = WARNING,
                                .kind = "missing-library",
                                .subject = wanted->name,
                                .summary = phrase("%s has gone from the package %s", wanted->name,
                                                  spoilt->name),
                                .why = phrase("It gets %s.", describe_choice(got)),
                                .consequence = "It runs on a library that it was not shipped with.",
                                .cure = phrase("Install %s afresh.", spoilt->name),
                                .spoilt = spoilt},
                      wanted->by);
}

bool check_files(const examination *exam)
{
    bool complete = true;
    for_each (const object, one, exam->objects) {
        complete &= check_damage(exam, one);
        for_each (const need, wanted, one->needs) {
            if (wanted->found)
                check_substitute(exam, wanted);
            else
                report_missing(exam, wanted);
            complete &= wanted->found != NULL;
        }
    }
    return complete;
}
