"""Drives bench_client: one live pair of processes for each library and set of settings."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

RUN_LIMIT_SECONDS = 120
STALL_LIMIT_SECONDS = 5  # for the rest of a run, once its cue has been acted on
FEWEST = 2  # messages in a run

Figure = TypeVar("Figure")


class BenchError(Exception):
    """A figure could not be taken, or would not mean what the table says."""


class TrafficError(BenchError):
    """The client ended or hung after it had given its cue."""


@dataclass(frozen=True)
class Route:
    """A way between the two processes."""

    settings: str  # NAME=value ...
    transports: str  # one of these words must turn out to carry the messages
    libraries: str = ""  # more for LD_LIBRARY_PATH
    hosts: tuple[int, ...] = ()  # the processes whose namespaces the client and the server enter


@dataclass(frozen=True)
class Probe:
    """A line for bench_client, whose figure is usually the seconds for one message."""

    library: str  # "Ferrule" or "UCX"
    route: Route
    line: str  # with {count}, if it can run for any length of time
    bounces: bool = False  # so that each count is two messages
    fewest: int = FEWEST  # so that one stall cannot pass for the pace
    fresh: bool = False  # it needs processes that have not used the library yet


def clean_environment() -> dict[str, str]:
    prefixes = ("UCX_", "FERRULE_", "LD_", "OMPI_", "FI_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


class Client:
    def __init__(self, binary: Path, cpus: str, folder: Path, route: Route) -> None:
        self.route = route
        settings = dict(setting.split("=", 1) for setting in route.settings.split())
        path = f"{folder}:{route.libraries}" if route.libraries else str(folder)
        self.process = subprocess.Popen(
            [binary, *cpus.split(","), *map(str, route.hosts)],
            env=clean_environment() | settings | {"LD_LIBRARY_PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.libucp = (folder / "libucp.so.0").resolve()
        self.mapped: list[Path] = []

    def close(self) -> None:
        self.process.communicate()

    def tell(self, line: str = "") -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # its output says why
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def converse(self, line: str, on_cue: Callable[[], None] | None) -> list[str]:
        assert self.process.stdout
        answer: list[str] = []
        limit = threading.Timer(RUN_LIMIT_SECONDS, self.process.kill)
        limit.start()
        try:
            self.tell(line)
            for reply in self.process.stdout:
                if reply == "done\n":
                    return answer
                if reply == "cue\n" and on_cue:
                    on_cue()
                    limit.cancel()
                    limit = threading.Timer(STALL_LIMIT_SECONDS, self.process.kill)
                    limit.start()
                answer.append(reply)
        finally:
            limit.cancel()
        kind = TrafficError if "cue\n" in answer else BenchError
        raise kind(f"'{line}' failed or hung on {self.libucp}:\n{''.join(answer)}")

    def run(self, line: str, on_cue: Callable[[], None] | None = None) -> float:
        """Returns the figure, having checked the library and the transport."""
        figure, transports = 0.0, ""
        for reply in self.converse(line, on_cue):  # UCX logs here too
            first, _, rest = reply.rstrip("\n").partition(" ")
            if first == "mapped:":
                self.mapped.append(Path(rest).resolve())
            elif first == "figure:":
                number, _, transports = rest.partition(" ")
                figure = float(number)
            elif first[:1].isdigit():
                *_, microseconds, _, _, _, rate, transports = first.split(",")
                # Both are rounded, so the larger is the more exact.
                figure = float(microseconds) / 1e6 if float(microseconds) > 1 else 1 / float(rate)
        if self.mapped != [self.libucp]:
            raise BenchError(f"the client mapped {self.mapped}, not {self.libucp}")
        if transports and not set(self.route.transports.split()) & set(transports.split("+")):
            raise BenchError(f"'{line}' used the wrong transport on {self.libucp}: {transports}")
        return figure


@dataclass
class Bench:
    """Takes figures. Clients that are not being measured sleep."""

    build: Path
    folders: dict[str, Path]  # of each library
    cpus: str
    rounds: int
    seconds: float
    clients: dict[tuple[str, Route], Client] = field(default_factory=dict)
    counts: dict[Probe, int] = field(default_factory=dict)

    def close(self) -> None:
        for client in self.clients.values():
            client.close()

    def run(self, probe: Probe, count: int) -> float:
        key = probe.library, probe.route
        client = None if probe.fresh else self.clients.get(key)
        if not client:
            binary = self.build / "bench/bench_client"
            client = Client(binary, self.cpus, self.folders[probe.library], probe.route)
        if probe.fresh:
            with contextlib.closing(client):
                return client.run(probe.line.format(count=count))
        self.clients[key] = client
        return client.run(probe.line.format(count=count))

    def take(self, probe: Probe) -> float:
        """One run of about `seconds`. Shorter ones come first, until the pace is known."""
        if "{count}" not in probe.line:
            return self.run(probe, 0)
        count = self.counts.get(probe, probe.fewest)
        while True:
            figure = self.run(probe, count)
            enough = max(probe.fewest, int(self.seconds / figure / (2 if probe.bounces else 1)))
            if probe in self.counts or count >= enough // 2:
                self.counts[probe] = min(enough, 2 * count)  # one slow run must not set it for good
                return figure
            count = enough if enough < 100 * count or count > probe.fewest else enough // 10

    def alternate(self, takers: Sequence[Callable[[], Figure]]) -> list[list[Figure]]:
        """Each one's figure in every round. Taking turns to go first cancels drift."""
        steps = [-1 if number % 2 else 1 for number in range(self.rounds)]
        rounds = [[take() for take in takers[::step]][::step] for step in steps]
        return [list(figures) for figures in zip(*rounds, strict=True)]

    def compare(self, probes: Sequence[Probe]) -> list[list[float]]:
        return self.alternate([partial(self.take, probe) for probe in probes])
