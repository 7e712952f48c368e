"""Times a report on real processes, each of which has exchanged a message with every other.

Usage: BUILD_DIR=FOLDER ../harness/isolate.sh python3 time_report.py TRANSPORT [PROCESSES]
"""

import contextlib
import os
import resource
import statistics
import subprocess
import sys

from support import FERRULE, Actor, environment

RUNS = 9


def start_job(stack, transport, size) -> list[Actor]:
    actors = []
    for rank in range(size):
        actor = Actor(environment(UCX_TLS=transport, PMI_RANK=rank, PMI_SIZE=size))
        stack.callback(actor.end)
        actor.answer()
        actor.address = actor.ask("address")
        actor.recv(1, count=size - 1)
        actors.append(actor)
    for actor in actors:
        for peer in actors:
            if peer is not actor:
                actor.send(peer, 1)
    for actor in actors:
        actor.finish()
    return actors


def time_report(*options) -> tuple[float, float]:
    """The time that passed, and that which it took on a processor."""
    before = os.times()
    subprocess.run([FERRULE, "inspect", *options], stdout=subprocess.DEVNULL, check=True)
    _, _, user, system, elapsed = (b - a for a, b in zip(before, os.times(), strict=True))
    return elapsed, user + system


def main(transport, size="256"):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        actors = start_job(stack, transport, int(size))
        for options in [[], ["--all"], ["--json"], ["--prometheus"], ["--html", "-"]]:
            runs = [time_report(*options) for _ in range(RUNS)]
            elapsed, used = map(statistics.median, zip(*runs, strict=True))
            print(f"{' '.join(options) or 'text':14} {elapsed:.2f} s, {used:.2f} s of a processor")
        for actor in actors:
            actor.mode("idle")  # so that none reports the others' ends


if __name__ == "__main__":
    main(*sys.argv[1:])
