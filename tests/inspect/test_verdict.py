"""The verdict on programs that are not MPI, and on jobs too large or too odd to stage.

tests/clients/stalls.py has the stalls of real MPI jobs.
"""

import json
import random
import signal
import time

from support import InspectTest, until

PATIENCE = 0.5
OPEN_MPI = {"client": "mca_pml_ucx.so", "tag_sender_mask": "0x800000ffffffffff"}
MPICH = {"client": "libmpich.so.12"}
ALL_ONES = 2**64 - 1
ANY = None
LONG = 4 << 20


class RealProcesses(InspectTest):
    def job(self, *actors) -> dict:
        (job,) = self.report("--patience", PATIENCE, *actors)["jobs"]
        return job

    def finding(self, status: str, kind: str, *actors) -> str:
        def look():
            job = self.job(*actors)
            self.assertTrue(status == "stuck" or job["status"] != "stuck", job["findings"])
            return [
                f["text"] for f in job["findings"] if (f["status"], f["kind"]) == (status, kind)
            ]

        return until(look, f"a finding of the kind {kind}")[0]

    def assert_healthy(self, *actors):
        """The verdict means nothing until the patience has run out."""
        time.sleep(2 * PATIENCE)
        until(lambda: not self.job(*actors)["findings"], "a verdict with no finding")

    def pair(self, **variables):
        one, other = self.actor(**variables), self.actor(**variables)
        other.recv(1)
        one.send(other, 1)
        one.finish()
        other.finish()
        return one, other

    def test_an_idle_service_is_healthy(self):
        server, client = self.pair()
        server.recv(7)
        server.recv(8)
        client.recv(0, mask=0)
        client.send(server, 9)
        self.assert_healthy(server, client)

    def test_clients_that_have_come_and_gone_are_no_news(self):
        staying, server = self.pair()
        server.recv(7)
        leaving, dying = self.actor(), self.actor()
        for client in leaving, dying:
            server.recv(2)
            client.send(server, 2)
            client.finish()
        until(lambda: server.ask("pending") == "1 0")
        leaving.close(server)
        leaving.finish()
        leaving.end()
        dying.end()
        self.assert_healthy(server, staying)

    def test_tags_that_do_not_match(self):
        sender, receiver = self.pair()
        sender.send(receiver, 0x42)
        receiver.recv(0x43)
        self.assertRegex(
            self.finding("waiting", "tag_mismatch", sender, receiver),
            rf"^process {receiver.pid} has waited \S+ s for tag 0x43 from process {sender.pid}\. "
            rf"A message from process {sender.pid} with tag 0x42 lies unreceived\.",
        )

    def test_two_that_both_send_first(self):
        one, other = self.pair()
        one.ssend(other, 5)
        other.ssend(one, 6)
        self.assertRegex(
            self.finding("waiting", "cycle", one, other),
            r"^2 processes wait for each other: .* for a receive of tag 0x[56] by process",
        )

    def test_a_stopped_peer_until_it_goes_on(self):
        sender, receiver = self.pair()
        receiver.recv(5, LONG)
        receiver.stop()
        sender.ssend(receiver, 5, LONG)
        text = self.finding("stuck", "stopped", sender, receiver)
        self.assertIn(f"process {receiver.pid} is stopped", text)
        receiver.send_signal(signal.SIGCONT)
        sender.finish()
        self.assert_healthy(sender, receiver)

    def test_a_suspended_job_is_not_stuck(self):
        one, other = self.pair()
        one.stop()
        other.stop()
        until(
            lambda: "All 2 processes are stopped" in self.finding("waiting", "stopped", one, other)
        )

    def test_a_flush_to_a_peer_that_computes(self):
        sender, target = self.pair(UCX_TLS="tcp")
        sender.attach(target)
        target.mode("compute")
        sender.put(target)
        sender.flush(target)
        self.assertRegex(
            self.finding("waiting", "no_progress", sender, target),
            rf"for a flush to process {target.pid}\. process {target.pid} has made no progress",
        )

    def test_a_worker_that_is_armed_and_never_woken(self):
        sender, receiver = self.pair()

        def is_left_armed():
            """It may be interrupted while it is awake, and only once idle does it keep still."""
            receiver.mode("sleep")
            receiver.mode("idle")
            return self.job(receiver)["workers"][0]["asleep_seconds"] is not None

        until(is_left_armed)
        sender.send(receiver, 5, count=3)
        self.assertIn(
            "sleeps although 3 messages wait for it",
            self.finding("waiting", "no_progress", sender, receiver),
        )

    def test_the_only_peer_dies(self):
        sender, receiver = self.pair()
        receiver.recv(5)
        until(
            lambda: any(
                o["age_seconds"] > 0.1 for o in self.job(receiver)["workers"][0]["operations"]
            )
        )
        sender.end()
        self.assertRegex(self.finding("waiting", "dead_peer", receiver), r"tag 0x5 .* was lost")

    def test_tcp_on_one_host_and_why(self):
        text = self.finding("slow", "slow_transport", *self.pair(UCX_TLS="tcp"))
        self.assertRegex(text, r"over TCP instead of shared memory: .*UCX_TLS")


class Rank(dict):
    """A worker of a report, which has been polling in vain for 41 s."""

    def __init__(self, rank, size, library, host=None):
        super().__init__(library, id=f"{rank + 1:#018x}", rank=rank, size=size, pid=100 + rank)
        self.update(host=host or f"node{rank}", state="running", job_name="job")
        self.update(read_at="2026-01-01T00:00:00Z", age_seconds=600, away_seconds=0)
        self.update(since_busy_seconds=41, since_survey_seconds=0, peers=[], operations=[])

    def envelope(self, source, tag, communicator) -> tuple[int, int]:
        if self["client"] == OPEN_MPI["client"]:
            unmasked = (source is ANY) * 0xFFFFF << 20 | (tag is ANY) * 0x7FFFFF << 40
            return (tag or 0) << 40 | (source or 0) << 20 | communicator, ALL_ONES ^ unmasked
        unmasked = 3 << 29 | (source is ANY) * 0xFFFF << 32 | (tag is ANY) * 0xFFFFFFF
        return communicator << 48 | (source or 0) << 32 | (tag or 0), ALL_ONES ^ unmasked

    def link(self, other, **members) -> int:
        record = {"id": other["id"], "rank": other["rank"], "state": "open", "transport": "ofi"}
        self["peers"].append(record | {"since_moved_seconds": 50} | members)
        return len(self["peers"]) - 1

    def operation(self, kind, peer=None, **members):
        self["operations"].append({"kind": kind, "age_seconds": 45, "peer": peer} | members)

    def receive(self, source, tag=1, communicator=0):
        tag, mask = self.envelope(source, tag, communicator)
        self.operation("receive", tag=hex(tag), mask=hex(mask))

    def leave_unreceived(self, sender, tag):
        tag, _ = self.envelope(sender["rank"], tag, 0)
        self.operation("unreceived", self.link(sender), tag=hex(tag), mask=hex(ALL_ONES))

    def go_away(self, state="running"):
        self.update(state=state, away_seconds=43, since_survey_seconds=43)


def world(size, library=OPEN_MPI, host=None) -> list[Rank]:
    return [Rank(rank, size, library, host) for rank in range(size)]


def pair_in_a_cycle(size=2, **options) -> list[Rank]:
    ranks = world(size, **options)
    ranks[0].receive(1)
    ranks[1].receive(0)
    return ranks


def as_report(ranks: list[Rank]) -> str:
    return json.dumps({"format": "ferrule-inspect", "version": 1, "jobs": [{"workers": ranks}]})


class Reports(InspectTest):
    def judge(self, ranks) -> dict:
        (job,) = self.report("-", input=as_report(ranks))["jobs"]
        return job

    def expect(self, ranks, status, *texts):
        """Each text is a part of one finding, and there is no other."""
        job = self.judge(ranks)
        found = [finding["text"] for finding in job["findings"]]
        self.assertEqual((job["status"], len(found)), (status, len(texts)), found)
        for part, whole in zip(texts, found, strict=True):
            self.assertIn(part, whole)
        return job

    def test_a_chain_of_256_gives_its_cause_once(self):
        ranks = world(256)
        ranks[0].go_away()
        for rank in ranks[1:]:
            rank.receive(rank["rank"] - 1)
        job = self.expect(
            ranks,
            "waiting",
            "rank 1 has waited 41 s for tag 1 from rank 0. rank 0 has made no progress for 43 s, "
            "and is computing. 254 more ranks wait, directly or not.",
        )
        self.assertEqual(job["findings"][0]["workers"], [rank["id"] for rank in ranks])
        self.assertEqual([wait["stuck"] for wait in job["waits"]], [False] * 255)

    def test_a_cycle_of_256(self):
        ranks = world(256)
        for rank in ranks:
            rank.receive((rank["rank"] + 1) % 256)
            rank.receive((rank["rank"] + 1) % 256, tag=2)
        job = self.expect(ranks, "stuck", "rank 3, and so on through 253 more.")
        self.assertEqual([wait["stuck"] for wait in job["waits"]], [True] * 256)

    def test_many_findings_of_one_kind_are_folded(self):
        ranks = world(256)
        for waiter, stopped in zip(ranks[::2], ranks[1::2], strict=True):
            waiter.receive(stopped["rank"])
            stopped.go_away("stopped")
        self.expect(ranks, "stuck", "rank 1 is stopped", "rank 3 is stopped", "126 more findings")

    def test_a_cycle_is_stuck_while_others_work(self):
        ranks = pair_in_a_cycle(3)
        ranks[2].go_away()
        self.expect(ranks, "stuck", "2 ranks wait for each other")

    def test_any_way_out_of_a_cycle_is_believed(self):
        ways = {
            "a receive from the third": lambda r: r[0].receive(2),
            "a wildcard": lambda r: r[0].receive(ANY),
            "an unknown source": lambda r: r[0].receive(1, communicator=3),
            "receives that are not listed": lambda r: r[0].update(omits_receives=True),
            "a window": lambda r: r[0].update(exposes_memory=True),
            "work between polls": lambda r: r[0].update(since_busy_seconds=1),
            "naps between polls": lambda r: r[0].update(since_napped_seconds=0),
            "a stale survey": lambda r: r[0].update(away_seconds=3, since_survey_seconds=3),
            "other traffic": lambda r: r[0].link(r[2], since_moved_seconds=1),
            "a new receive": lambda r: r[0]["operations"][0].update(age_seconds=1),
            "a message on its way": lambda r: r[1].link(r[0], sent={"count": 1, "bytes": 8}),
            "a link that resumes": lambda r: r[0].link(r[1], state="resuming"),
            "a copy": lambda r: r[0].operation("copy", r[0].link(r[1])),
            "a full socket": lambda r: r[0].operation("queued", r[0].link(r[1])),
        }
        for name, add in ways.items():
            with self.subTest(name):
                ranks = pair_in_a_cycle(3)
                ranks[2].go_away()
                add(ranks)
                self.assertEqual(self.judge(ranks)["status"], "waiting")

    def test_traffic_of_another_worker_of_the_process_counts(self):
        ranks = pair_in_a_cycle()
        windows = Rank(0, 2, {"client": "mca_osc_ucx.so"}) | {"id": "0x77"}
        windows["peers"] = [{"state": "open", "transport": "shm", "since_moved_seconds": 1}]
        self.expect([*ranks, windows], "waiting", "rank 0 is at work")

    def test_another_library_s_tags_are_not_decoded(self):
        ranks = pair_in_a_cycle()
        for rank in ranks:
            rank.update(client="libucc_tl_ucp.so", tag_sender_mask="0xffffffffff")
        job = self.expect(ranks, "healthy")
        self.assertNotIn("mpi", job["workers"][0]["operations"][0])

    def test_mpich_with_wider_ranks_is_not_misread(self):
        ranks = world(3, MPICH)
        ranks[2].go_away()
        for rank in ranks[:2]:
            rank.operation("receive", tag=hex(2 << 24 | 1), mask=hex(ALL_ONES ^ 3 << 22))
        self.expect(ranks, "waiting", "tag 0x2000001 under mask")

    def test_wildcards_do_not_hide_a_standstill(self):
        ranks = world(3)
        ranks[0].receive(ANY, ANY)
        ranks[1].receive(0)
        ranks[2].receive(0)
        self.expect(ranks, "stuck", "any tag from any rank. Every rank is waiting")
        self.expect(ranks[:2], "waiting", "join the other hosts'")

    def test_a_server_among_busy_ranks_is_healthy(self):
        ranks = world(2)
        ranks[0].receive(ANY, ANY)
        ranks[1].update(since_busy_seconds=0)
        self.expect(ranks, "healthy")

    def test_servers_with_nobody_at_work_are_not_healthy(self):
        ranks = world(2)
        for rank in ranks:
            rank.receive(ANY)
            rank.update(since_napped_seconds=0)
        self.expect(ranks, "waiting", "for tag 1 from any rank")

    def test_a_window_does_not_hide_a_standstill(self):
        ranks = [rank | {"exposes_memory": True} for rank in pair_in_a_cycle()]
        self.expect(ranks, "stuck", "2 ranks wait for each other")

    def test_a_root_may_be_accepting_a_connection(self):
        """It has sent a message for later, and the other rank waits in the collective."""
        waiter, root = ranks = world(2)
        waiter.receive(1, tag=2**24 - 17)
        waiter.leave_unreceived(root, 5)
        self.expect(ranks, "waiting", "for a broadcast message from rank 1")

    def test_only_open_mpi_polls_in_finalize(self):
        for library, polling, asleep in [
            (OPEN_MPI, "as in MPI_Finalize", "or in a system call."),
            (MPICH, "such as MPI_Win_lock", "It may be in MPI_Finalize."),
        ]:
            ranks = world(2, library)
            ranks[0].receive(1)
            self.expect(ranks, "waiting", polling)
            ranks[1].go_away("sleeping")
            self.assertTrue(self.judge(ranks)["findings"][0]["text"].endswith(asleep))

    def test_the_table_agrees_with_the_verdict(self):
        ranks = pair_in_a_cycle()
        for rank in ranks:
            rank.update(since_survey_seconds=0.1, since_busy_seconds=60)
            rank["operations"][0]["age_seconds"] = 12.55
        text = self.inspect("-", input=as_report(ranks))
        self.assertRegex(text, r"(?s)has waited 13 s .* polling; .* tag 1, for 13 s")

    def test_an_age_stays_with_its_unit(self):
        for seconds in 43, 110:
            ranks = world(2)
            ranks[0].receive(1, tag=2**24 - 12)
            ranks[1].go_away()
            ranks[1].update(away_seconds=seconds)
            self.assertIn(f"{seconds} s,", self.inspect("-", input=as_report(ranks)))

    def test_one_host_has_one_clock(self):
        for host in "node", None:
            ranks = world(2, host=host)
            ranks[1]["read_at"] = "2026-01-01T00:00:02Z"
            (note,) = self.report("-", input=as_report(ranks))["notes"]
            self.assertEqual("clocks differ" in note, host is None)

    def test_a_rank_on_another_host(self):
        self.expect(pair_in_a_cycle()[:1], "waiting", "rank 1 is not in this report")

    def test_a_sender_that_has_left(self):
        receiver, sender = world(2)
        receiver.receive(1, 4343)
        receiver.leave_unreceived(sender, 4242)
        receiver["peers"][0].update(state="left", since_ended_seconds=42)
        self.expect(
            [receiver], "stuck", "tag 4242 lies unreceived. rank 1 has closed its endpoints"
        )

    def test_a_link_that_is_not_open(self):
        for state, words in [
            ("connecting", "still connecting"),
            ("resuming", "another is being sought"),
            ("lost", "the link to it is lost: no route"),
        ]:
            ranks = world(2)
            ranks[0].receive(1)
            ranks[0].link(ranks[1], state=state, cause="no route")
            ranks[1].update(since_busy_seconds=0)
            self.expect(ranks, "waiting", words)

    def test_a_budget_at_its_limit(self):
        for at_limit, status in [(True, "stuck"), (False, "waiting")]:
            sender, receiver = ranks = world(2)
            sender.operation("held", sender.link(receiver, held_seconds=45))
            receiver.link(sender, unreceived_bytes=2**30, at_limit=at_limit)
            receiver.receive(0)
            self.expect(
                ranks, status, "for room to send to rank 1", "1.0 GiB from it lie unreceived"
            )

    def test_the_other_end_of_a_link_is_found_among_many_in_any_order(self):
        sender, receiver, *others = ranks = world(40)
        sender.operation("held", sender.link(receiver, held_seconds=45))
        receiver.link(sender, transport="tcp", unreceived_bytes=2**20)
        receiver.link(sender, unreceived_bytes=2**30)
        for other in others:
            receiver.link(other, unreceived_bytes=2**10)
        random.Random(1).shuffle(receiver["peers"])
        self.expect(ranks, "waiting", "1.0 GiB from it lie unreceived")

    def test_a_sender_that_crawls_behind_its_receiver(self):
        sender, receiver = ranks = world(2)
        sender.link(receiver, held_seconds=45, since_moved_seconds=0)
        self.expect(ranks, "slow", "raise FERRULE_UNEXPECTED_BUDGET")

    def test_mpich_s_own_shared_memory_may_end_a_wait(self):
        ranks = pair_in_a_cycle(4, library=MPICH)
        for rank in ranks:
            rank["host"] = f"node{rank['rank'] % 2}"
        self.expect(ranks, "waiting", "2 ranks wait for each other")
        ranks[0].link(ranks[2], sent={"count": 1, "bytes": 8})
        ranks[2].link(ranks[0], received={"count": 1, "bytes": 8})
        self.expect(ranks, "stuck", "2 ranks wait for each other")

    def test_waits_that_cannot_be_seen_are_noted(self):
        for library, notes in [(MPICH, 1), (OPEN_MPI, 0)]:
            found = self.report("-", input=as_report(world(2, library, "node")))["notes"]
            self.assertEqual(["MPIR_CVAR_NOLOCAL=1" in note for note in found], [True] * notes)

    def test_mpich_s_collectives_between_hosts(self):
        ranks = world(4, MPICH)
        for rank in ranks:
            rank["host"] = f"node{rank['rank'] // 2}"
        ranks[0].receive(1, tag=1, communicator=5)
        ranks[2].go_away()
        self.expect(ranks, "waiting", "for a barrier message from rank 2. rank 2 has made no")

    def test_either_end_may_know_why_rdma_is_unused(self):
        ranks = world(3)
        tcp = {"transport": "tcp", "received": {"count": 1, "bytes": 0}}
        for rank in ranks[1:]:
            ranks[0].link(rank, **tcp)
            rank.link(ranks[0], why_not_rdma="the port is down", **tcp)
        ranks[1].link(ranks[2], **tcp)
        words = (
            "2 pairs, such as rank 0 and rank 1, have moved 0 B over TCP instead of RDMA: the port"
        )
        self.expect(ranks, "slow", words)

    def test_a_job_that_has_ended(self):
        ranks = pair_in_a_cycle()
        for rank in ranks:
            rank.update(state="exited", away_seconds=1, since_survey_seconds=1)
        ranks[0].link(ranks[1], state="lost", since_ended_seconds=1)
        self.expect(ranks, "stuck", "2 ranks waited for each other: rank 0 had waited 40 s")
        for rank in ranks:
            rank["closed"] = True
        self.expect(ranks, "healthy")

    def test_random_graphs_against_a_simulation(self):
        """Whoever could be reached by a rank that computes is not stuck, and everyone else is."""
        for seed in range(60):
            chance = random.Random(seed)
            ranks = world(8)
            free = set(chance.sample(range(8), chance.randrange(3)))
            sources = {}
            for number, rank in enumerate(ranks):
                if number in free:
                    rank.go_away()
                    continue
                sources[number] = chance.sample([*range(8), ANY], chance.choice([1, 1, 1, 2]))
                for source in sources[number]:
                    rank.receive(source)
            for _ in ranks:
                free |= {r for r, s in sources.items() if free & {*s} or (free and ANY in s)}
            with self.subTest(seed=seed):
                job = self.judge(ranks)
                stuck = {int(wait["from"], 16) - 1 for wait in job["waits"] if wait["stuck"]}
                self.assertEqual(stuck, set(range(8)) - free)
                self.assertEqual(job["status"] == "stuck", bool(stuck))
