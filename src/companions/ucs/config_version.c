#include "companions/ucs/config_version.h"

#include "base/compiler.h"
#include "companions/report.h"

#include <dlfcn.h>

static bool refuse(const void *table)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&reported))
        return false;
    Dl_info client;
    fr_report(UCS_LOG_LEVEL_ERROR,
              "%s was built against UCX 1.16 or older, whose configuration tables are "
              "unsupported. Use a build for UCX 1.17 or later, or `ferrule run --ucp-only` to keep "
              "UCX's libucs under this program",
              dladdr(table, &client) ? client.dli_fname : "the caller");
    return false;
}

/*
 * UCX 1.17 put `doc` where `arg` had been. Every type that is on offer here, and each of UCC's own,
 * has the same function in that slot.
 */
bool fr_fields_are_supported(const ucs_config_field_t *fields)
{
    return !fields->name || fields->parser.doc == ucs_config_doc_nop || refuse(fields);
}

/*
 * Before UCX 1.15 the fields themselves were passed in place of an entry. The first field then has
 * its reader where an entry has a link to another entry.
 */
static bool is_a_field(const ucs_config_global_list_entry_t *entry)
{
    static fr_value_reader *const readers[] = {
        ucs_config_sscanf_allow_list, ucs_config_sscanf_array,       ucs_config_sscanf_bitmap,
        ucs_config_sscanf_bool,       ucs_config_sscanf_enum,        ucs_config_sscanf_int,
        ucs_config_sscanf_memunits,   ucs_config_sscanf_on_off_auto, ucs_config_sscanf_string,
        ucs_config_sscanf_table,      ucs_config_sscanf_ternary,     ucs_config_sscanf_uint,
        ucs_config_sscanf_ulong,      ucs_config_sscanf_ulunits,
    };
    _Static_assert(offsetof(ucs_config_global_list_entry_t, list.prev) ==
                       offsetof(ucs_config_field_t, parser.read),
                   "the link and the reader are in one place");
    for (size_t i = 0; i < fr_count_of(readers); i++) {
        if (entry->list.prev == (void *)readers[i])
            return true;
    }
    return false;
}

/* An old table that has no fields is all zeros, and so looks like an entry that has no table. */
bool fr_entry_is_supported(const ucs_config_global_list_entry_t *entry)
{
    return !entry->table || is_a_field(entry) ? refuse(entry)
                                              : fr_fields_are_supported(entry->table);
}
