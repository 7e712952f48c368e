"""Fetches the clients, once, into the user's cache."""

import atexit
import functools
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule"


def output_of(*command) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def scratch_folder() -> Path:
    """A new folder that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="ferrule-scratch-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


@functools.cache
def compiled(source: str, *options: str) -> Path:
    result = scratch_folder() / Path(source).stem
    output_of("cc", ROOT / "tests/clients" / source, "-O2", "-o", result, *options)
    return result


@functools.cache
def conda_env(name: str) -> Path:
    return Path(output_of(ROOT / "scripts/conda-env.sh", name))


@functools.cache
def system_mpi_python() -> Path:
    """A Python with mpi4py's wheel, which binds at run time to the MPI that MPI4PY_LIBMPI names."""
    venv = CACHE / "venv/mpi4py"
    output_of(ROOT / "scripts/venv.sh", venv, "mpi4py==4.1.2", "numpy")
    return venv / "bin/python"


@functools.cache
def system_mpich_alias() -> Path:
    """A folder that has Debian's MPICH under the usual name, which mpi4py's wheel is linked to."""
    alias = scratch_folder() / "libmpi.so.12"
    alias.symlink_to(output_of("cc", "-print-file-name=libmpich.so.12"))
    return alias.parent


@functools.cache
def mpi4py_tests(python: Path) -> Path:
    """The folder of tests from the source distribution of the mpi4py that `python` has."""
    version = output_of(python, "-c", "import mpi4py; print(mpi4py.__version__)")
    tests = CACHE / f"mpi4py-{version}-tests"
    if tests.is_dir():
        return tests

    print(f"Fetching mpi4py {version}'s tests from PyPI into {tests}", flush=True)
    download = [system_mpi_python(), "-m", "pip", "download", "--quiet", "--no-deps"]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        output_of(*download, "--no-binary=mpi4py", f"--dest={scratch}", f"mpi4py=={version}")
        unpacked = Path(scratch, "test")
        unpacked.mkdir()
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            for member in archive:
                path = Path(member.name)
                if member.isfile() and path.parent == Path(f"mpi4py-{version}/test"):
                    (unpacked / path.name).write_bytes(archive.extractfile(member).read())
        unpacked.rename(tests)
    return tests
