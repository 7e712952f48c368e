"""Leaves one command for each file in a compile_commands.json.

clang-tidy analyses a file once for each of its commands, and on every pass but the first it
mistakes each va_list for an uninitialised one.
"""

import json
import sys
from pathlib import Path

database = Path(sys.argv[1])
first_commands = {entry["file"]: entry for entry in reversed(json.loads(database.read_text()))}
database.write_text(json.dumps(list(first_commands.values()), indent=2))
