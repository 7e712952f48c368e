"""Imported by ferrule.pth, in a process whose parent has called load_library()."""

import sys

from ._loading import LibraryConflictError, load_library

# The program did not ask for this, so it must start even if another UCX was preloaded into it.
try:
    load_library()
except (LibraryConflictError, OSError) as error:
    print(f"ferrule: FERRULE_PYTHON is set, but: {error}", file=sys.stderr)
