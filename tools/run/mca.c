#include "mca.h"
#include "run.h"
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SITE_FILE "openmpi-mca-params.conf"
#define BLANKS " \t\r\n"

static const char debians_folder[] = "/etc/openmpi";

/* Frees `folder` and returns null unless it holds the site's file. */
static char *if_site_folder(char *folder)
{
    char *file = text_format("%s/" SITE_FILE, folder);
    bool exists = access(file, R_OK) == 0;
    free(file);
    if (exists)
        return folder;
    free(folder);
    return NULL;
}

/* Null unless `path` leads to one of Open MPI's launchers or daemons, in PREFIX/bin. */
static char *folder_of_launcher(const char *path)
{
    static const char *const names[] = {"orte", "prte", "mpirun", "mpiexec", "oshrun"};
    char *real = path ? realpath(path, NULL) : NULL, *folder = NULL;
    for (size_t i = 0; real && !folder && i < sizeof names / sizeof *names; i++) {
        const char *name = basename(real);
        if (text_starts_with(name, names[i]))
            folder = if_site_folder(text_starts_with(real, "/usr/bin/")
                                        ? text_format("%s", debians_folder)
                                        : text_format("%.*s../etc", (int)(name - real), real));
    }
    free(real);
    return folder;
}

static char *folder_of_command(const char *name)
{
    char *path = path_find(name, getenv("PATH"));
    char *folder = folder_of_launcher(path);
    free(path);
    return folder;
}

char *mca_site_folder(const char *program)
{
    if (getenv("OPAL_SYSCONFDIR"))
        return if_site_folder(text_format("%s", getenv("OPAL_SYSCONFDIR")));
    char *folder = NULL;
    if (getenv("OPAL_PREFIX"))
        folder = if_site_folder(text_format("%s/etc", getenv("OPAL_PREFIX")));
    if (!folder)
        folder = folder_of_command(program);
    if (!folder) {
        char *parent = text_format("/proc/%d/exe", (int)getppid());
        folder = folder_of_launcher(parent);
        free(parent);
    }
    if (!folder)
        folder = folder_of_command("mpiexec");
    return folder ? folder : if_site_folder(text_format("%s", debians_folder));
}

/* A line is "NAME = VALUE", or holds any number of "--mca NAME VALUE". It is cut up in place. */
static const char *value_in_line(char *line, const char *name)
{
    line += strspn(line, BLANKS);
    if (line[0] == '-') {
        const char *value = NULL, *previous = "", *option = "";
        for (char *word; (word = strsep(&line, BLANKS "\"'"));) {
            if (!*word)
                continue;
            if (strcmp(option + strspn(option, "-"), "mca") == 0 && strcmp(previous, name) == 0)
                value = word;
            option = previous;
            previous = word;
        }
        return value;
    }

    if (!text_starts_with(line, name))
        return NULL;
    char *value = line + strlen(name);
    value += strspn(value, BLANKS);
    if (*value++ != '=')
        return NULL;
    value += strspn(value, BLANKS);
    for (char *end = value + strlen(value); end > value && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    return value;
}

static char *value_in_file(const char *folder, const char *file, const char *name)
{
    if (!folder)
        return NULL;
    char *path = text_format("%s%s", folder, file), *line = NULL, *found = NULL;
    FILE *stream = fopen(path, "re");
    for (size_t room = 0; stream && getline(&line, &room, stream) > 0;) {
        const char *value = value_in_line(line, name);
        if (value) {
            free(found);
            found = text_format("%s", value);
        }
    }
    if (stream)
        fclose(stream);
    free(line);
    free(path);
    return found;
}

static bool is_site_file(const char *site_folder, const char *path)
{
    if (!site_folder)
        return false;
    char *file = text_format("%s/" SITE_FILE, site_folder);
    char *site = realpath(file, NULL), *real = realpath(path, NULL);
    bool same = site && real && strcmp(site, real) == 0;
    free(real);
    free(site);
    free(file);
    return same;
}

/* The first file to set `name` counts. `sites` says whether to read the site's file or the others.
 */
static char *value_in_list(const char *list, const char *site_folder, bool sites, const char *name)
{
    char *paths = text_format("%s", list ? list : ""), *value = NULL;
    for (char *rest = paths, *path; !value && (path = strsep(&rest, ",:"));) {
        if (is_site_file(site_folder, path) == sites)
            value = value_in_file("", path, name);
    }
    free(paths);
    return value;
}

/* The files that replace both the one in the home folder and the site's, or null. */
static const char *replacement_files(void)
{
    const char *list = getenv("OMPI_MCA_mca_base_param_files");
    return list ? list : getenv("OMPI_MCA_mca_param_files");
}

char *mca_users_value(const char *site_folder, const char *name)
{
    char *variable = text_format("OMPI_MCA_%s", name);
    const char *set = getenv(variable);
    free(variable);
    if (set)
        return text_format("%s", set);

    /* The first two are what mpiexec's --tune and -am leave for the ranks. */
    const char *lists[] = {getenv("OMPI_MCA_mca_base_envar_file_prefix"),
                           getenv("OMPI_MCA_mca_base_param_file_prefix"), replacement_files()};
    char *value = NULL;
    for (size_t i = 0; !value && i < sizeof lists / sizeof *lists; i++)
        value = value_in_list(lists[i], site_folder, false, name);
    return value || replacement_files()
               ? value
               : value_in_file(getenv("HOME"), "/.openmpi/mca-params.conf", name);
}

char *mca_sites_value(const char *site_folder, const char *name)
{
    return replacement_files() ? value_in_list(replacement_files(), site_folder, true, name)
                               : value_in_file(site_folder, "/" SITE_FILE, name);
}

char *mca_launchers_value(const char *site_folder, const char *name)
{
    char *value = value_in_file(getenv("HOME"), "/.prte/mca-params.conf", name);
    return value ? value : value_in_file(site_folder, "/prte-mca-params.conf", name);
}
