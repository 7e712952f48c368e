"""Two NIXL agents move scattered blocks, as a model server moves its cache, and check each byte.

Usage: nixl_agents.py transfers|refusal|return polling|thread
"""

import multiprocessing
import sys
import time

import nixl_cu12 as nixl
import numpy as np

KIB = 1024
POOL = 24 * KIB * KIB
# Block sizes and counts. The last is a whole pool in one block.
BATCHES = [(16 * KIB, 1500), (45 * KIB + 8, 500), (256 * KIB, 90), (200, 100_000), (POOL, 1)]


class Side:
    """An agent with two registered pools."""

    def __init__(self, name, threaded):
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=threaded))
        self.pools = [np.zeros(POOL, np.uint8), np.zeros(POOL, np.uint8)]
        self.addresses = [pool.ctypes.data for pool in self.pools]
        self.registered = [
            self.agent.register_memory([(address, POOL, 0, "")], "DRAM")
            for address in self.addresses
        ]

    def meet(self, pipe):
        pipe.send((self.agent.get_agent_metadata(), self.addresses))
        metadata, self.remote_addresses = pipe.recv()
        self.peer = self.agent.add_remote_agent(metadata).decode()

    def next_notification(self):
        while not (found := self.agent.get_new_notifs()):
            time.sleep(0)
        [[message]] = found.values()
        return message


def random_bytes(seed):
    return np.random.default_rng(seed).integers(0, 256, POOL, np.uint8)


def places(size, count, seed):
    """Where each block lies at the initiator, and where at the target."""
    rng = np.random.default_rng(seed)
    return [rng.permutation(POOL // size)[:count] * size for _ in range(2)]


def check_blocks(pool, targets, sources, size, seed):
    source, expected = random_bytes(seed), np.zeros(POOL, np.uint8)
    for target_at, source_at in zip(targets, sources, strict=True):
        expected[target_at : target_at + size] = source[source_at : source_at + size]
    assert np.array_equal(pool, expected), "the pool does not hold what was transferred"


def serve(pipe, threaded):
    """The target. Without a progress thread, only its asking for notifications makes progress."""
    me = Side("target", threaded)
    me.meet(pipe)
    while order := pipe.recv():
        operation, size, count, seed = order
        if operation == "deregister":
            me.agent.deregister_memory(me.registered[1])
            pipe.send("done")
            continue
        me.pools[0][:] = random_bytes(seed) if operation == "READ" else 0
        pipe.send("ready")
        message = me.next_notification()
        if message == b"abandoned":
            assert not me.pools[1].any(), "memory was written after it was deregistered"
        else:
            assert message == f"batch {seed}".encode(), message
            if operation == "WRITE":
                here, there = places(size, count, seed)
                check_blocks(me.pools[0], there, here, size, seed)
        me.agent.send_notif(me.peer, b"checked")
        while not pipe.poll():
            me.agent.get_new_notifs()
            time.sleep(0)


class Initiator(Side):
    def __init__(self, threaded):
        super().__init__("initiator", threaded)
        self.threaded = threaded
        self.start_target()

    def start_target(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.target = context.Process(target=serve, args=(theirs, self.threaded), daemon=True)
        self.target.start()
        theirs.close()
        self.meet(self.pipe)

    def prepare(self, operation, size, count, seed, stale_block=None):
        self.pools[0][:] = random_bytes(seed) if operation == "WRITE" else 0
        self.pipe.send((operation, size, count, seed))
        assert self.pipe.recv() == "ready"
        lists = []
        for offsets, addresses in zip(
            places(size, count, seed), [self.addresses, self.remote_addresses], strict=True
        ):
            blocks = np.zeros((count, 3), np.uint64)
            blocks[:, 0], blocks[:, 1] = offsets + addresses[0], size
            if stale_block is not None and addresses is self.remote_addresses:
                blocks[stale_block, 0] = addresses[1]
            lists.append(self.agent.get_xfer_descs(blocks, "DRAM"))
        return self.agent.initialize_xfer(operation, *lists, self.peer, f"batch {seed}".encode())

    def succeeds(self, handle):
        """NIXL raises an exception of a class of its own for each kind of failure."""
        try:
            state = self.agent.transfer(handle)
            while state == "PROC":
                state = self.agent.check_xfer_state(handle)
        except Exception as error:
            assert type(error).__name__.startswith("nixl"), error
            return False
        finally:
            handle.release()
        return state == "DONE"

    def transfer(self, operation, size, count, seed):
        assert self.succeeds(self.prepare(operation, size, count, seed))
        if operation == "READ":
            check_blocks(self.pools[0], *places(size, count, seed), size, seed)
        assert self.next_notification() == b"checked"
        print(f"passed: {operation} of {count} blocks of {size} bytes", flush=True)

    def finish(self):
        self.pipe.send(None)
        self.target.join()
        assert self.target.exitcode == 0


def transfers(me):
    for seed, (size, count) in enumerate(BATCHES):
        me.transfer("WRITE", size, count, seed)
        me.transfer("READ", size, count, seed)


def refusal(me):
    """One block in the middle is for memory that the target has deregistered."""
    me.pipe.send(("deregister", 0, 0, 0))
    assert me.pipe.recv() == "done"
    for operation in ["WRITE", "READ"]:
        assert not me.succeeds(me.prepare(operation, *BATCHES[0], 1, stale_block=700))
        me.agent.send_notif(me.peer, b"abandoned")
        assert me.next_notification() == b"checked"
        me.transfer(operation, *BATCHES[0], 2)


def death_and_return(me):
    for seed, operation in enumerate(["WRITE", "READ"]):
        me.transfer(operation, *BATCHES[0], seed)
        handle = me.prepare(operation, *BATCHES[0], seed)
        me.target.kill()
        me.target.join()
        assert not me.succeeds(handle)
        if me.agent.check_remote_metadata(me.peer):  # NIXL may have dropped it by itself
            me.agent.remove_remote_agent(me.peer)
        me.start_target()
        me.transfer(operation, *BATCHES[0], seed + 2)


def main():
    work = {"transfers": transfers, "refusal": refusal, "return": death_and_return}[sys.argv[1]]
    me = Initiator(threaded=sys.argv[2] == "thread")
    work(me)
    me.finish()


if __name__ == "__main__":
    main()
