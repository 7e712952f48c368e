#include "install.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "files.h"
#include "shell.h"
#include "ucx.h"

enum {
    SHORTEST_WORD = 3
};

/* A record is not trusted: its name must not pass for an option, a path or a URL. */
static bool is_plain(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr(at == text ? "_" : "._-+!", *at))
            return false;
    }
    return *text;
}

static bool file_holds(const char *path, const char *text)
{
    size_t size;
    const char *bytes = files_map(path, &size);
    return bytes && memmem(bytes, size, text, strlen(text));
}

/* The history has the command that made the environment. */
static const char *conda_install(const package *wanted)
{
    if (!is_plain(wanted->name) || !is_plain(wanted->version) || !wanted->build ||
        !is_plain(wanted->build))
        return NULL;
    const char *history = phrase("%s/conda-meta/history", wanted->prefix);
    const char *tool = file_holds(history, "micromamba create") ? "micromamba"
                       : file_holds(history, "mamba create")    ? "mamba"
                                                                : "conda";
    return phrase("%s install --prefix %s --force-reinstall %s", tool, shell_word(wanted->prefix),
                  shell_word(phrase("%s=%s=%s", wanted->name, wanted->version, wanted->build)));
}

/* One that came from a file or a URL may share its name with a stranger's project on the index. */
static const char *pip_install(const package *wanted, const char *options)
{
    const char *python = phrase("%s/bin/python3", wanted->prefix);
    if (!is_plain(wanted->name) || !is_plain(wanted->version) || access(python, X_OK) != 0 ||
        access(phrase("%s/direct_url.json", wanted->record), F_OK) == 0)
        return NULL;
    const char *release = shell_word(phrase("%s==%s", wanted->name, wanted->version));
    if (file_holds(phrase("%s/INSTALLER", wanted->record), "uv"))
        return phrase("uv pip install --python %s %s%s", shell_word(python), options, release);
    return phrase("%s -m pip install %s%s", shell_word(python), options, release);
}

const char *install_afresh(const package *spoilt)
{
    return spoilt->site ? pip_install(spoilt, "--force-reinstall --no-deps ")
                        : conda_install(spoilt);
}

/* As libnccl.so.2 is from nvidia-nccl-cu12, and libtorch_cuda.so from torch. */
const char *install_requirement(const package *dependent, const char *library)
{
    const char *stem = starts_with(library, "lib") ? library + strlen("lib") : library;
    const char *word =
        is_ucx_name(library) ? "ucx" : phrase("%.*s", (int)strcspn(stem, "._-"), stem);
    return dependent->site && strlen(word) >= SHORTEST_WORD &&
                   package_lacks_requirement(dependent, word)
               ? pip_install(dependent, "")
               : NULL;
}
