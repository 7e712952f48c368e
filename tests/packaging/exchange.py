"""Two ranks swap messages of many sizes, and check every byte."""

import random

from mpi4py import MPI

world = MPI.COMM_WORLD
peer = 1 - world.rank
for size in [0, 8, 5000, 70_000, 3_000_000]:
    received = bytearray(size)
    sent = random.Random(size + world.rank).randbytes(size)
    world.Sendrecv(sent, peer, recvbuf=received, source=peer)
    assert received == random.Random(size + peer).randbytes(size), size
print(f"rank {world.rank} verified\n", end="", flush=True)
