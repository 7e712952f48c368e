/* Readers of the text files in an installed Python package. The text need not end with a zero. */
#ifndef DOCTOR_PYTHON_H
#define DOCTOR_PYTHON_H

#include <stdbool.h>
#include <stddef.h>

/* The name lasts only for the call. */
typedef void name_visitor(const char *name, void *arg);

/* Visits the paths in a RECORD file. */
void python_read_record(const char *text, size_t size, name_visitor *visit, void *arg);

/* Visits the projects that a METADATA file requires, apart from those of its extras. */
void python_read_requirements(const char *text, size_t size, name_visitor *visit, void *arg);

/*
 * Visits each word of a module's import statements. With `unconditional`, it leaves out indented
 * statements, which are those under `try`, `if` or `def`.
 */
void python_read_imports(const char *text, size_t size, bool unconditional, name_visitor *visit,
                         void *arg);

#endif
