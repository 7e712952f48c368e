"""Forged jobs for the tests of the formats."""

from boards import TRANSPORTS, WAYS, Board, ago

OPEN_MPI = 0x800000FFFFFFFFFF
AWKWARD = 'a"b\\c é\n{}'
AWKWARD_SHOWN = 'a"b\\c é?{}'


def mpi_tag(source: int, tag: int) -> int:
    """Open MPI's, on MPI_COMM_WORLD."""
    return tag << 40 | source << 20


def ranks(size: int, **members) -> list[Board]:
    members = {"job": b"sample", "tag_sender_mask": OPEN_MPI, "client": b"libmpi.so.40"} | members
    return [Board(rank, size, **members) for rank in range(size)]


def deadlocked_pair(age=41) -> list[Board]:
    """Each has waited that long for the other."""
    pair = ranks(2)
    for board, other in [pair, pair[::-1]]:
        board.peer(other, sent=(1, 8), received=(1, 8), moved_at=ago(age + 1))
        board.operation("receive", age, mpi_tag(other.head.rank, 4343), length=8)
    return pair


def eventful_job() -> list[Board]:
    """A deadlock, with something in every member that a report has."""
    first, second = deadlocked_pair()
    first.head.program = first.head.name = AWKWARD.encode()
    first.head.forgotten[TRANSPORTS.index("tcp")][WAYS.index("sent")][:] = 5, 500
    first.head.forgotten_errors[TRANSPORTS.index("tcp")] = 2
    first.operation("unreceived", 42, mpi_tag(1, 4242), length=8, peer=0)
    second.head.asleep_at = second.survey.at
    second.survey.omits_others = 1
    traffic = {way: (i + 1, 2**53 + i) for i, way in enumerate(WAYS)}
    times = dict.fromkeys(["moved_at", "ended_at", "oldest_at", "held_since"], ago(50))
    counts = {"queued": 1, "outstanding": 2, "unreceived": 3, "resumes": 4, "errors": 5}
    texts = {"cause": AWKWARD, "why_not_shm": "another host", "why_not_rdma": "no card"}
    who = {"id": 2**64 - 2, "pid": 77, "address": b"192.0.2.7:4000", "at_limit": 1}
    first.peer(None, "tcp", "left", ["eth0", "eth1"], **traffic, **times, **counts, **texts, **who)
    return [first, second]
