"""Usage: compare_layouts.py UCX_INCLUDE_FOLDER

Checks that the structures which libucs shares with its clients have the layouts of UCX's headers.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each of Ferrule's headers, and the one in which UCX has the same structures.
HEADERS = {
    "companions/ucs/class.h": "ucs/type/class.h",
    "companions/ucs/config.h": "ucs/config/parser.h",
    "companions/ucs/page_table.h": "ucs/datastruct/pgtable.h",
    "companions/ucs/pool.h": "ucs/datastruct/mpool.h",
}

MEMBERS = {
    "ucs_class_t": "name size superclass init cleanup",
    "ucs_config_parser_t": "read write clone release help doc arg",
    "ucs_config_array_t": "elem_size parser",
    "ucs_config_field_t": "name dfl_value doc offset parser",
    "ucs_config_global_list_entry_t": "name prefix table size list.prev list.next flags",
    "ucs_pgt_region_t": "start end",
    "ucs_pgt_entry_t": "value",
    "ucs_pgt_dir_t": "entries count",
    "ucs_pgtable_t": "root base mask shift num_regions pgd_alloc_cb pgd_release_cb",
    "ucs_mpool_t": "freelist data",
    "ucs_mpool_elem_t": "next mpool",
    "ucs_mpool_chunk_t": "next elems num_elems",
    "ucs_mpool_ops_t": "chunk_alloc chunk_release obj_init obj_cleanup obj_str",
    "ucs_mpool_params_t": "priv_size elem_size align_offset alignment malloc_safe elems_per_chunk "
    "max_chunk_size max_elems grow_factor ops name",
    "ucs_mpool_data_t": "elem_size alignment align_offset grow_factor max_chunk_size "
    "elems_per_chunk quota malloc_safe tail chunks ops name",
}

QUANTITIES = ["UCS_PGT_ADDR_ALIGN", *(f"sizeof({name})" for name in MEMBERS)] + [
    quantity
    for name, members in MEMBERS.items()
    for member in members.split()
    for quantity in [f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})"]
]


def measure(headers, *folders) -> list[str]:
    source = "".join(f"#include <{header}>\n" for header in ["stddef.h", "stdio.h", *headers])
    prints = "".join(f'printf("%zu ", (size_t){quantity});' for quantity in QUANTITIES)
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "measure")
        command = ["cc", "-D_GNU_SOURCE", *(f"-I{f}" for f in folders), "-xc", "-", "-o", program]
        subprocess.run(command, input=f"{source}int main() {{{prints}}}", text=True, check=True)
        return re.findall(r"\d+", subprocess.check_output(program, text=True))


def main(ucx_headers: str) -> None:
    ours = measure(HEADERS, ROOT / "include", ROOT / "src")
    theirs = measure(HEADERS.values(), ucx_headers)
    compared = zip(QUANTITIES, ours, theirs, strict=True)
    differences = [f"{name} is {a}, and {b} in UCX" for name, a, b in compared if a != b]
    if differences:
        sys.exit("\n".join(differences))
    print(f"The {len(MEMBERS)} structures of libucs have UCX's layouts.")


if __name__ == "__main__":
    main(*sys.argv[1:])
