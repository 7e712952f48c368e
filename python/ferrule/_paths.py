"""Where the files are. The package's folder is an installed tree, as from `cmake --install`."""

from pathlib import Path

PREFIX = Path(__file__).resolve().parent
LIBRARY_DIR = PREFIX / "lib/ferrule"
COMMAND = PREFIX / "bin/ferrule"
