"""Makes the Python processes that this one starts load the same library.

The wheel installs ferrule.pth, which every interpreter of the environment reads as it starts, and
which does nothing unless the variable below is set. Programs that are not Python are left alone.
"""

import os
import site

from ._paths import COMMAND, PREFIX

VARIABLE = "FERRULE_PYTHON"


def _hook_will_run() -> bool:
    """Python reads such files only in its own folders, and not in those on PYTHONPATH."""
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return any(os.path.exists(os.path.join(folder, "ferrule.pth")) for folder in folders)


def _preload() -> None:
    import subprocess

    if str(PREFIX) in os.environ.get("LD_PRELOAD", ""):
        return
    asked = [str(COMMAND), "run", "/bin/sh", "-c", 'printf %s "$LD_PRELOAD"']
    os.environ["LD_PRELOAD"] = os.fsdecode(subprocess.check_output(asked))


def pass_on(*, system: bool) -> None:
    os.environ[VARIABLE] = "system" if system else "ferrule"
    if not system and not _hook_will_run():
        _preload()
