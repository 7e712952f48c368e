"""`python -m ferrule` becomes the `ferrule` command."""

import os
import signal
import sys

from ._paths import COMMAND


def main() -> None:
    # Python ignores these two, and `ferrule run` would pass that on to the user's program.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(COMMAND, ["ferrule", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"ferrule: cannot run {COMMAND}: {error.strerror}")


if __name__ == "__main__":
    main()
