"""Forged boards. The structures follow include/ferrule/board.h."""

import ctypes
import os
import secrets
import time
from ctypes import c_char, c_int32, c_uint8, c_uint16, c_uint32, c_uint64

MAGIC, VERSION, PEERS_AT = 0x44524F42, 1, 128 * 1024
ALL_ONES, NO_PEER = 2**64 - 1, 2**32 - 1
TRANSPORTS = ["self", "shm", "tcp", "ofi"]
WAYS = ["sent", "received", "put", "got", "atomic"]
STATES = ["connecting", "open", "resuming", "closed", "left", "lost"]
KINDS = "receive probe unreceived offer held queued stream_receive flush answer copy".split()
CLOCK_MONOTONIC_COARSE = 6
Traffic = c_uint64 * 2 * len(WAYS)


def structure(*runs):
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


Record = structure(
    (Traffic, "traffic"),
    (c_uint64, "id"),
    (c_uint32, "pid"),
    (c_int32, "rank"),
    (c_uint64, "moved_at ended_at oldest_at held_since unreceived"),
    (c_uint32, "queued outstanding resumes errors"),
    (c_uint8, "state transport local at_limit"),
    (c_uint16 * 8, "devices"),
    (c_uint16, "cause why_not_shm why_not_rdma"),
    (c_char * 78, "address"),
)
Operation = structure(
    (c_uint64, "since tag mask length"),
    (c_uint32, "peer"),
    (c_uint8, "kind has_tag"),
)
Survey = structure(
    (c_uint64, "at receives unreceived"),
    (c_uint32, "count"),
    (c_uint8, "omits_receives omits_others"),
    (Operation * 1024, "operations"),
)
Head = structure(
    (c_uint32, "magic version"),
    (c_uint64, "id created_at tag_sender_mask"),
    (c_uint32, "pid"),
    (c_int32, "rank size"),
    (c_uint32, "closed"),
    (c_uint64, "progress_at asleep_at busy_at napped_at surveys_made peer_count"),
    (Traffic * len(TRANSPORTS), "forgotten"),
    (c_char * 64, "job"),
    (c_char * 32, "program"),
    (c_char * 64, "client"),
    (c_char * 32, "name"),
    (c_uint8 * 8192, "text"),
    (Survey * 2, "surveys"),
    (c_uint64 * len(TRANSPORTS), "forgotten_resumes forgotten_errors"),
    (c_uint64, "exposes_memory"),
)


def ago(seconds: float) -> int:
    """A board's time. One in the future gives an age of zero, however slowly the test runs."""
    return max(1, time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE) - int(seconds * 1e9))


def encode(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def assign(target, members):
    for name, value in members.items():
        getattr(target, name)  # a misspelt name must not pass
        setattr(target, name, encode(value))


class Board:
    """That of a worker which has been polling for a minute. Keywords are board.h's members."""

    def __init__(self, rank=-1, size=-1, **members):
        self.head = Head(magic=MAGIC, version=VERSION, id=secrets.randbits(64), program=b"forged")
        self.survey = self.head.surveys[0]
        self.survey.at = self.head.progress_at = ago(-3600)
        self.head.created_at = self.head.busy_at = ago(60)
        self.records = []
        self.texts = {b"": 0}
        assign(self.head, {"rank": rank, "size": size} | members)

    def text(self, text: str | bytes) -> int:
        data = encode(text)
        if data not in self.texts:
            at = self.texts[data] = sum(len(known) + 1 for known in self.texts)
            self.head.text[at : at + len(data)] = data
        return self.texts[data]

    def peer(self, other=None, transport="shm", state="open", devices=(), **members) -> int:
        """Adds a record and returns its index. A way takes a count and bytes: sent=(2, 16)."""
        record = Record(rank=-1, transport=TRANSPORTS.index(transport), state=STATES.index(state))
        record.local = transport in ("self", "shm")
        if other:
            record.id, record.rank = other.head.id, other.head.rank
        record.devices[: len(devices)] = [self.text(name) for name in devices]
        for way in members.keys() & WAYS:
            record.traffic[WAYS.index(way)][:] = members.pop(way)
        for name in members.keys() & {"cause", "why_not_shm", "why_not_rdma"}:
            members[name] = self.text(members[name])
        assign(record, members)
        self.records.append(record)
        self.head.peer_count = len(self.records)
        return len(self.records) - 1

    def operation(self, kind, age=0.0, tag=None, mask=ALL_ONES, length=0, peer=NO_PEER):
        self.survey.operations[self.survey.count] = Operation(
            ago(age), tag or 0, mask, length, peer, KINDS.index(kind), tag is not None
        )
        self.survey.count += 1
        self.survey.receives += kind == "receive"
        self.survey.unreceived += kind == "unreceived"

    def write(self, fd: int):
        os.ftruncate(fd, PEERS_AT + len(self.records) * ctypes.sizeof(Record))
        os.pwrite(fd, b"".join(map(bytes, self.records)), PEERS_AT)
        os.pwrite(fd, bytes(self.head), 0)
