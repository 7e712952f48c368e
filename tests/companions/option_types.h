/* The types of option, as a client's copy of UCX's macros spells them out. */
#ifndef COMPANIONS_OPTION_TYPES_H
#define COMPANIONS_OPTION_TYPES_H

#include <ucs/debug/log_def.h>

#include "companions/ucs/config.h"

#define TYPE(read, write, clone, release, help, arg)                                      \
    {                                                                                     \
        ucs_config_sscanf_##read, ucs_config_sprintf_##write, ucs_config_clone_##clone,   \
            ucs_config_release_##release, ucs_config_help_##help, ucs_config_doc_nop, arg \
    }

#define INT TYPE(int, int, int, nop, generic, "integer")
#define UINT TYPE(uint, uint, uint, nop, generic, "count")
#define ULONG TYPE(ulong, ulong, ulong, nop, generic, "long count")
#define ULUNITS TYPE(ulunits, ulunits, ulong, nop, generic, "limit")
#define MEMUNITS TYPE(memunits, memunits, ulong, nop, generic, "size")
#define BOOL TYPE(bool, bool, int, nop, generic, "y or n")
#define TERNARY TYPE(ternary, ternary_auto, int, nop, generic, "y, n or try")
#define ON_OFF_AUTO TYPE(on_off_auto, on_off_auto, int, nop, generic, "on, off or auto")
#define ENUM(words) TYPE(enum, enum, uint, nop, enum, words)
#define BITMAP(words) TYPE(bitmap, bitmap, ulong, nop, bitmap, words)
#define LOG_COMPONENT TYPE(enum, enum, log_comp, nop, enum, ucs_log_level_names)
#define STRING TYPE(string, string, string, string, generic, "string")
#define ARRAY(items) TYPE(array, array, array, array, array, items)
#define ALLOW_LIST \
    TYPE(allow_list, allow_list, allow_list, allow_list, allow_list, &ucs_config_array_string)
#define TABLE(fields)                                                                    \
    {                                                                                    \
        ucs_config_sscanf_table, NULL, ucs_config_clone_table, ucs_config_release_table, \
            ucs_config_help_table, ucs_config_doc_nop, fields                            \
    }

#endif
