/*
 * What every module and plug-in has in common. It imports nothing from Ferrule: it carries a stamp
 * that names its interface, and exports one function.
 */
#ifndef FERRULE_MODULE_H
#define FERRULE_MODULE_H

#include <stddef.h>
#include <ucs/config/types.h>
#include <ucs/sys/compiler_def.h>

FERRULE_BEGIN_EXPORTS

/* What Ferrule lends a module, for the life of the process. Later releases only append to it. */
typedef struct ferrule_host {
    size_t size; /* of this structure, as the loaded library knows it */

    /* Writes one line to Ferrule's log, if UCX_LOG_LEVEL admits it. Safe from any thread. */
    void (*log)(ucs_log_level_t level, const char *format, ...)
        __attribute__((format(printf, 2, 3)));
} ferrule_host_t;

/*
 * Defined by the module. Returns its table of functions, whose type the stamp decides. It may be
 * called more than once, but never by two threads at a time. When it returns, the signal handlers
 * and the environment are put back as they were before the module was opened.
 */
__attribute__((visibility("default"))) const void *ferrule_module_entry(const ferrule_host_t *host);

/*
 * Stamps the file; use it once, outside any function. The stamp is an ELF note, so Ferrule can
 * read it, and refuse the file, without running any of its code or loading its dependencies.
 */
#define FERRULE_MODULE_STAMP(interface)                  \
    __asm__(".pushsection .note.ferrule, \"a\", %note\n" \
            ".balign 4\n"                                \
            ".long 8, 2f - 1f, 1\n"                      \
            ".asciz \"Ferrule\"\n"                       \
            "1: .asciz \"" interface "\"\n"              \
            "2: .balign 4\n"                             \
            ".popsection")

FERRULE_END_EXPORTS

#endif
