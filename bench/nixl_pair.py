"""Two pinned NIXL agents. Each line of input, "READ|WRITE SIZE COUNT", is answered with seconds.

Usage: nixl_pair.py CPU,CPU polling|thread
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection

import nixl_cu12 as nixl
import numpy as np

POOL = 512 << 20  # far more than any cache


class Side:
    """An agent that has registered a pool of memory, and met its peer."""

    def __init__(self, name: str, cpu: str, threaded: bool, pipe: Connection) -> None:
        os.sched_setaffinity(0, {int(cpu)})
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=threaded))
        self.pool = np.ones(POOL, np.uint8)
        self.agent.register_memory([(self.pool.ctypes.data, POOL, 0, "")], "DRAM")
        pipe.send((self.agent.get_agent_metadata(), self.pool.ctypes.data))
        metadata, self.remote = pipe.recv()
        self.peer = self.agent.add_remote_agent(metadata).decode()


def serve(cpu: str, threaded: bool, pipe: Connection) -> None:
    """A target with a progress thread leaves all the work to that."""
    me = Side("target", cpu, threaded, pipe)
    while pipe.recv():
        if threaded:
            pipe.recv()
        while not me.agent.get_new_notifs():
            pass
        if not threaded:
            pipe.recv()
        pipe.send(True)


def transfer(me: Side, operation: str, size: int, count: int, rng: np.random.Generator) -> float:
    lists = []
    for base in [me.pool.ctypes.data, me.remote]:
        blocks = np.zeros((count, 3), np.uint64)
        blocks[:, 0] = base + np.resize(rng.permutation(POOL // size), count) * size
        blocks[:, 1] = size
        lists.append(me.agent.get_xfer_descs(blocks, "DRAM"))
    handle = me.agent.initialize_xfer(operation, *lists, me.peer, b"done")
    start = time.perf_counter()
    state = me.agent.transfer(handle)
    while state == "PROC":
        state = me.agent.check_xfer_state(handle)
    seconds = time.perf_counter() - start
    if state != "DONE":
        sys.exit(f"the transfer ended with {state}")
    handle.release()
    return seconds


def main() -> None:
    cpus, threaded = sys.argv[1].split(","), sys.argv[2] == "thread"
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=serve, args=(cpus[1], threaded, theirs), daemon=True).start()
    theirs.close()
    me = Side("initiator", cpus[0], False, pipe)
    rng = np.random.default_rng(1)
    for line in sys.stdin:
        operation, size, count = line.split()
        pipe.send(True)
        seconds = transfer(me, operation, int(size), int(count), rng)
        pipe.send(True)
        pipe.recv()
        print(f"seconds: {seconds}", flush=True)


if __name__ == "__main__":
    main()
