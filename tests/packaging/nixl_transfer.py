"""One NIXL agent writes to another, and the bytes are checked."""

import nixl_cu12
import numpy

SIZE = 1 << 20

sent = numpy.random.default_rng(1).integers(1, 256, SIZE, dtype=numpy.uint8)
received = numpy.zeros_like(sent)
writer, target = nixl_cu12.nixl_agent("writer"), nixl_cu12.nixl_agent("target")
blocks = []
for agent, array in [(writer, sent), (target, received)]:
    agent.register_memory([(array.ctypes.data, SIZE, 0, "")], "DRAM")
    blocks.append(agent.get_xfer_descs([(array.ctypes.data, SIZE, 0)], "DRAM"))

peer = writer.add_remote_agent(target.get_agent_metadata())
transfer = writer.initialize_xfer("WRITE", *blocks, peer, b"written")
state = writer.transfer(transfer)
while state == "PROC":
    state = writer.check_xfer_state(transfer)
assert state == "DONE", state
while not target.check_remote_xfer_done("writer", b"written"):
    pass
assert (received == sent).all()
print("verified")
