"""UCC's settings, as ucc_info prints them. They must be the same on Ferrule as on UCX."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job, execute
from installs import conda_env, scratch_folder
from mpi_libraries import DEFAULT
from ucc import CLIENT


@dataclass(frozen=True)
class Trial:
    # Parts of what is printed or logged.
    expected: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    ucc_conf: str = ""
    ucx_conf: str = ""


TRIALS = {
    "defaults": Trial(["UCC_CLS=basic\n", "UCC_TL_UCP_NPOLLS=10\n", "# inherits:  UCC_TUNE\n"]),
    "environment": Trial(
        ["UCC_CL_BASIC_MIN_TEAM_SIZE=2\n", "UCC_TL_UCP_MIN_TEAM_SIZE=inf\n", "_TLS=^self\n"],
        {
            "UCC_CLS": "basic,HIER",
            "UCC_TLS": "^self",
            "UCC_MIN_TEAM_SIZE": "2",
            "UCC_TL_UCP_MIN_TEAM_SIZE": "inf",
            "UCC_PROFILE_MODE": "log,accum",
            "UCC_MC_CPU_MPOOL_ELEM_SIZE": "2048kb",
            "UCC_TL_UCP_USE_TOPO": "no",
            "UCC_TL_UCP_ALLREDUCE_KN_RADIX": "0-4k:host:8,2",
            "UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE": "thresh=1m:nfrags=3",
        },
    ),
    "files": Trial(
        ["UCC_TL_UCP_NPOLLS=11\n", "UCC_TL_UCP_OOB_NPOLLS=12\n", "UCC_TL_UCP_KN_RADIX=3\n"],
        {"UCC_TL_UCP_KN_RADIX": "3"},
        ucc_conf="UCC_TL_UCP_NPOLLS=11\nUCC_TL_UCP_KN_RADIX=5\nUCC_TL_UCP_BCAST_SAG_KN_RADIX=0-1k:4,2",
        ucx_conf="UCC_TL_UCP_OOB_NPOLLS=12\nUCC_TL_UCP_KN_RADIX=7",
    ),
    # UCC carries on after a bad global setting, and stops at any other.
    "bad-global": Trial(
        [
            "ERROR: UCC_COLL_TRACE='loud' in the environment is invalid; expected one of [FATAL|",
            "UCC_CLS=basic\n",
        ],
        {"UCC_COLL_TRACE": "loud"},
    ),
    "bad-variable": Trial(
        ["ERROR: UCC_TL_UCP_BCAST_SAG_KN_RADIX='0-1k:4,1:2:3:4' in the environment is invalid"],
        {"UCC_TL_UCP_BCAST_SAG_KN_RADIX": "0-1k:4,1:2:3:4"},
    ),
    "bad-file": Trial(["ERROR: NPOLLS='many' in "], ucc_conf="UCC_TL_UCP_NPOLLS=many"),
}


def settings_in(output: str) -> list[str]:
    return re.findall(r"^UCC_\w+=.*", output, re.MULTILINE)


def compare(trial: Trial, on_ucx: list[str], output: str, folder: Path) -> Counter:
    everything = output + "".join(log.read_text() for log in folder.glob("*.log"))
    for text in trial.expected:
        if text not in everything:
            raise Failure(f"{text!r} was neither printed nor logged")
    if settings_in(output) != on_ucx:
        raise Failure(f"these differ from UCX: {sorted(set(settings_in(output)) ^ set(on_ucx))}")
    return Counter(passed=1)


def prepare(trial: Trial, ferrule: list) -> Job:
    home = scratch_folder()
    (home / "ucc.conf").write_text(trial.ucc_conf + "\n")
    (home / "ucx.conf").write_text(trial.ucx_conf + "\n")
    command = [conda_env("openmpi5") / "bin/ucc_info", "-caf"]
    job = Job(command, 0, Counter, trial.environment | {"HOME": str(home)}, seconds=60)
    check = partial(compare, trial, settings_in(execute(job, {}, scratch_folder())))
    return replace(job, command=[*ferrule, *command], check=check, without_ucx=True)


def cases() -> Iterator[Case]:
    for name, trial in TRIALS.items():
        yield Case(CLIENT, f"settings-{name}", DEFAULT, partial(prepare, trial))
