/*
 * What Open MPI and UCC import from libucs but call only when btl/uct or UCC is at work. They bind
 * every name as they load, so one missing name would stop every MPI program.
 */
#include "companions/report.h"

/* UCC's tables hold the addresses of these two. Only functions below would look inside. */
FR_EXPORT void *void_class[5];
FR_EXPORT void *ucs_config_array_string[8];

/* The settings parser, which UCC calls first, so that it gives up here */
FR_REFUSE_STATUS(ucs_config_parser_fill_opts);
FR_REFUSE_VOID(ucs_config_parser_print_opts);
FR_REFUSE_VOID(ucs_config_parser_release_opts);
FR_REFUSE_STATUS(ucs_config_parser_set_value);

/* The parser's operations on each type of value. Reading and writing report failure with zero. */
FR_REFUSE_ZERO(ucs_config_sscanf_allow_list);
FR_REFUSE_ZERO(ucs_config_sscanf_array);
FR_REFUSE_ZERO(ucs_config_sscanf_bitmap);
FR_REFUSE_ZERO(ucs_config_sscanf_bool);
FR_REFUSE_ZERO(ucs_config_sscanf_enum);
FR_REFUSE_ZERO(ucs_config_sscanf_memunits);
FR_REFUSE_ZERO(ucs_config_sscanf_on_off_auto);
FR_REFUSE_ZERO(ucs_config_sscanf_string);
FR_REFUSE_ZERO(ucs_config_sscanf_table);
FR_REFUSE_ZERO(ucs_config_sscanf_ternary);
FR_REFUSE_ZERO(ucs_config_sscanf_uint);
FR_REFUSE_ZERO(ucs_config_sscanf_ulong);
FR_REFUSE_ZERO(ucs_config_sscanf_ulunits);

FR_REFUSE_TEXT(ucs_config_sprintf_allow_list);
FR_REFUSE_TEXT(ucs_config_sprintf_array);
FR_REFUSE_TEXT(ucs_config_sprintf_bitmap);
FR_REFUSE_TEXT(ucs_config_sprintf_bool);
FR_REFUSE_TEXT(ucs_config_sprintf_enum);
FR_REFUSE_TEXT(ucs_config_sprintf_memunits);
FR_REFUSE_TEXT(ucs_config_sprintf_on_off_auto);
FR_REFUSE_TEXT(ucs_config_sprintf_string);
FR_REFUSE_TEXT(ucs_config_sprintf_ternary_auto);
FR_REFUSE_TEXT(ucs_config_sprintf_uint);
FR_REFUSE_TEXT(ucs_config_sprintf_ulong);
FR_REFUSE_TEXT(ucs_config_sprintf_ulunits);

FR_REFUSE_TEXT(ucs_config_help_allow_list);
FR_REFUSE_TEXT(ucs_config_help_array);
FR_REFUSE_TEXT(ucs_config_help_bitmap);
FR_REFUSE_TEXT(ucs_config_help_enum);
FR_REFUSE_TEXT(ucs_config_help_generic);
FR_REFUSE_TEXT(ucs_config_help_table);

FR_REFUSE_STATUS(ucs_config_clone_allow_list);
FR_REFUSE_STATUS(ucs_config_clone_array);
FR_REFUSE_STATUS(ucs_config_clone_int);
FR_REFUSE_STATUS(ucs_config_clone_log_comp);
FR_REFUSE_STATUS(ucs_config_clone_string);
FR_REFUSE_STATUS(ucs_config_clone_table);
FR_REFUSE_STATUS(ucs_config_clone_uint);
FR_REFUSE_STATUS(ucs_config_clone_ulong);

FR_REFUSE_VOID(ucs_config_release_allow_list);
FR_REFUSE_VOID(ucs_config_release_array);
FR_REFUSE_VOID(ucs_config_release_string);
FR_REFUSE_VOID(ucs_config_release_table);

/* Classes */
FR_REFUSE_VOID(ucs_class_call_cleanup_chain);
FR_REFUSE_VOID(ucs_class_check_new_func_result);
FR_REFUSE_VOID(ucs_class_free);
FR_REFUSE_NULL(ucs_class_malloc);

/* Memory pools */
FR_REFUSE_VOID(ucs_mpool_cleanup);
FR_REFUSE_NULL(ucs_mpool_get);
FR_REFUSE_VOID(ucs_mpool_hugetlb_free);
FR_REFUSE_STATUS(ucs_mpool_hugetlb_malloc);
FR_REFUSE_STATUS(ucs_mpool_init);
FR_REFUSE_VOID(ucs_mpool_params_reset);
FR_REFUSE_VOID(ucs_mpool_put);

/* Page tables */
FR_REFUSE_VOID(ucs_pgtable_cleanup);
FR_REFUSE_STATUS(ucs_pgtable_init);
FR_REFUSE_STATUS(ucs_pgtable_insert);
FR_REFUSE_NULL(ucs_pgtable_lookup);
FR_REFUSE_VOID(ucs_pgtable_purge);
FR_REFUSE_STATUS(ucs_pgtable_remove);
FR_REFUSE_VOID(ucs_pgtable_search_range);

/* The rest */
FR_REFUSE_STATUS(ucs_async_context_create);
FR_REFUSE_VOID(ucs_async_context_destroy);
FR_REFUSE_ZERO(ucs_get_system_id);
FR_REFUSE_VOID(ucs_profile_cleanup);
FR_REFUSE_STATUS(ucs_profile_init);
