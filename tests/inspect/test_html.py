"""`ferrule inspect --html`: the page's structure, and what becomes of its file."""

import json
import os
import re
import resource
import stat
from html.parser import HTMLParser

from boards import Board, ago
from support import InspectTest, until

HOSTILE = "\"'><script>x&amp;</script><!--"


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []
        self.classes = self.attributes.get("class", "").split()

    def __getitem__(self, name):
        return self.attributes[name]

    def walk(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    def all(self, name):
        """The descendants that have this tag or, after a dot, this class."""
        if name.startswith("."):
            return [each for each in self.walk() if name[1:] in each.classes]
        return [each for each in self.walk() if each.tag == name]

    def one(self, name):
        (found,) = self.all(name)
        return found

    @property
    def text(self):
        return "".join(getattr(child, "text", child) for child in self.children)


class Parser(HTMLParser):
    """Stricter than a browser: every element must be closed, and in order."""

    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, attributes)
        self.open[-1].children.append(element)
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag, f"</{tag}> at {self.getpos()}"

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(text: str) -> Element:
    parser = Parser()
    parser.feed(text)
    parser.close()
    (root,) = parser.open
    return root


def pairs(page) -> dict[tuple[str, str], tuple[int, int]]:
    """The bytes and messages that the script shows, by the labels of sender and receiver."""
    lines = page.one(".cells").all("g")
    return {
        (line["data-label"], lines[receiver]["data-label"]): (size, count)
        for line in lines
        for pair in line["data-pairs"].split()
        for receiver, size, count, _, _ in [map(int, pair.split(","))]
    }


def colours(page) -> dict[tuple[int, int], str]:
    """What is painted, by row and column."""
    return {
        (int(y), int(x) + step): path["class"]
        for path in page.one(".cells").all("path")
        if path["class"][:4] in ("fast", "slow")
        for x, y, run in re.findall(r"M(\d+) (\d+)h(\d+)", path["d"])
        for step in range(int(run))
    }


def nodes(page, name=".node") -> list[str]:
    return [node.one("title").text for node in page.one(".graph").all(name) if node.all("rect")]


def ranks(count, size=None) -> list[Board]:
    return [Board(rank, size or count, job="job") for rank in range(count)]


def wait(board, other):
    peer = board.peer(other, sent=(1, 64), outstanding=1, oldest_at=ago(41), moved_at=ago(41))
    board.operation("offer", age=41, tag=7, length=64, peer=peer)


class PageTest(InspectTest):
    def page(self, *arguments) -> Element:
        self.path = self.folder / "page.html"
        result = self.ferrule("inspect", "--html", self.path, *arguments, status=(0, 1))
        # On a slow machine, reading the workers may take long enough to be noted.
        self.assertEqual(re.sub(r".* were read .* apart.*\n", "", result.stderr), "")
        return parse(self.path.read_text(encoding="utf-8"))

    def page_from(self, report) -> Element:
        (self.folder / "report.json").write_text(json.dumps(report))
        return self.page("report.json")

    def page_of(self, boards) -> Element:
        return self.page(*(self.forge(*boards[at : at + 32]) for at in range(0, len(boards), 32)))


class Content(PageTest):
    def test_a_real_stall_has_its_verdict_traffic_graph_and_table_in_that_order(self):
        first, second = self.actor(0, 2), self.actor(1, 2)
        second.recv(1, 100, count=3)
        first.send(second, 1, 100, count=3)
        second.finish()
        second.stop()
        first.ssend(second, 2, 8)

        def stuck_page():
            page = self.page("--patience", "0.5", first, second)
            return page.one(".badge").text == "stuck" and page

        page = until(stuck_page, "the wait to be noticed")
        order = [section.classes[-1] for section in page.all("section")]
        self.assertEqual(order, ["stuck", "traffic", "waits", "workers"])
        self.assertRegex(page.all(".finding")[0].text, r"(?i)rank 1\b.* stopped")
        self.assertEqual(pairs(page), {("rank 0", "rank 1"): (308, 4)})
        self.assertEqual(nodes(page), ["rank 1", "rank 0"])
        self.assertEqual(nodes(page, ".cause"), ["rank 1"])
        rows = [[cell.text for cell in row.walk()] for row in page.one("tbody").all("tr")]
        self.assertEqual([row[3] for row in rows], [str(first.pid), str(second.pid)])
        self.assertEqual(rows[1][4], "stopped")

    def test_a_healthy_job_that_has_sent_nothing_has_no_pictures(self):
        page = self.page(self.actor())
        self.assertEqual(page.one(".badge").text, "healthy")
        self.assertEqual(page.all("svg"), [])

    def test_it_loads_nothing_and_runs_only_its_own_script(self):
        boards = ranks(2)
        wait(*boards)
        page = self.page_of(boards)
        (policy,) = [
            meta["content"] for meta in page.all("meta") if "http-equiv" in meta.attributes
        ]
        own = f"'nonce-{page.one('script')['nonce']}'"
        self.assertEqual(
            dict(rule.split(" ", 1) for rule in policy.split("; ")),
            {"script-src": own, "style-src": own}
            | dict.fromkeys(["default-src", "base-uri", "form-action"], "'none'"),
        )
        self.assertEqual(page.one("style")["nonce"], page.one("script")["nonce"])
        self.assertNotRegex(self.path.read_text(), r'://|url\(|@import| (src|style)=|href="[^#]')
        self.assertNotIn(self.page_of(boards).one("script")["nonce"], own)

    def test_names_stay_text(self):
        def page_with(name):
            boards = [Board(rank, 2, job=name, program=name, name=name) for rank in range(2)]
            absent = boards[0].peer(None, "tcp", "open", [name], address=name, outstanding=1)
            boards[0].operation("flush", age=41, peer=absent)
            boards[0].peer(boards[1], "tcp", local=1, why_not_shm=name, sent=(1, 8))
            report = self.report(self.forge(*boards)) | {"notes": []}
            for worker in report["jobs"][0]["workers"]:
                worker.update(host=name, read_at="2026-01-01T00:00:00Z")
            return self.page_from(report)

        def shape(page):
            return [(each.tag, list(each.attributes)) for each in page.walk()]

        plain, hostile = page_with("x" * len(HOSTILE)), page_with(HOSTILE)
        self.assertEqual(shape(hostile), shape(plain))
        self.assertEqual(hostile.one("script").text, plain.one("script").text)
        self.assertEqual(hostile.one("a").text, HOSTILE)
        self.assertEqual(hostile.one(".host").text, HOSTILE)
        self.assertEqual(hostile.one(".cells").all("g")[0]["data-host"], HOSTILE)
        self.assertIn(HOSTILE, nodes(hostile)[0])
        self.assertIn(HOSTILE, [cell.text for cell in hostile.all("td")])


class Traffic(PageTest):
    def test_data_is_counted_once_and_in_the_way_that_it_flows(self):
        first, second = ranks(2)
        first.peer(second, sent=(2, 100), put=(1, 20), got=(3, 4000), received=(1, 5))
        second.peer(first, sent=(1, 5), received=(2, 100))
        expected = {("rank 0", "rank 1"): (120, 3), ("rank 1", "rank 0"): (4005, 4)}
        self.assertEqual(pairs(self.page_of([first, second])), expected)

    def test_the_scale_is_logarithmic_and_slow_pairs_have_another_hue(self):
        boards = ranks(9)
        for shade in range(8):
            boards[0].peer(boards[shade + 1], sent=(1, 4**shade))
        boards[1].peer(boards[2], "tcp", sent=(1, 16))
        boards[2].peer(boards[1], "tcp", local=1, why_not_shm="it is turned off")
        page = self.page_of(boards)
        expected = {(0, shade + 1): f"fast{shade}" for shade in range(8)} | {(1, 2): "slow2"}
        self.assertEqual(colours(page), expected)
        legend = [text.text for text in page.one(".legend").all("text")]
        self.assertEqual(legend, ["1 B", "16 B", "256 B", "4.0 KiB", "64.0 KiB"])

    def test_ranks_that_the_report_lacks_keep_their_places(self):
        boards = ranks(6)
        boards[1].peer(boards[4], "tcp", sent=(1, 8), received=(2, 8))
        boards[1].peer(None, "tcp", address="192.0.2.7:1", sent=(1, 8))
        page = self.page_of(boards[:2])
        self.assertEqual(set(colours(page)), {(1, 4), (4, 1), (1, 6)})
        self.assertEqual(pairs(page)["rank 4", "rank 1"], (8, 2))
        self.assertIn(("rank 1", "other peers"), pairs(page))

    def test_a_line_parts_the_hosts(self):
        boards = ranks(4)
        boards[0].peer(boards[3], "tcp", sent=(1, 8))
        report = self.report(self.forge(*boards))
        for worker in report["jobs"][0]["workers"]:
            worker["host"] = worker["boot"] = "near" if worker["rank"] < 3 else "far"
        page = self.page_from(report)
        self.assertEqual([host.text for host in page.all(".host")], ["near", "far"])
        side = float(page.one(".cells")["transform"].strip("scale()"))
        self.assertEqual(float(re.match(r"M0 ([\d.]+)", page.one(".boundary")["d"])[1]), 3 * side)

    def test_beyond_256_ranks_neighbours_share_a_line(self):
        for size, share in ((1024, 4), (2**31 - 1, 2**23)):
            boards = ranks(3, size)
            for board in boards[1:]:
                board.peer(boards[0], sent=(1, 8))
            page, label = self.page_of(boards), f"ranks 0-{share - 1}"
            self.assertEqual(pairs(page), {(label, label): (16, 2)})
            self.assertIn(f"adds up {share} ranks", page.one(".traffic").text)


class Waits(PageTest):
    def stall(self, count, awaited):
        boards = ranks(count)
        for rank, board in enumerate(boards):
            for other in awaited(rank):
                wait(board, boards[other])
        return self.page_of(boards)

    def test_a_small_cycle_is_drawn_whole(self):
        page = self.stall(3, lambda rank: [(rank + 1) % 3])
        self.assertEqual(nodes(page, ".cycle"), ["rank 0", "rank 1", "rank 2"])
        self.assertEqual([edge.classes[-1] for edge in page.all(".edge")], ["cycle"] * 3)
        for label in page.all(".label"):
            what, age = (text.text for text in label.all("text"))
            self.assertIn("tag 0x7", what)
            self.assertRegex(age, r"^\d+ (s|min)$")

    def test_those_that_wait_alike_share_a_box(self):
        page = self.stall(256, lambda rank: [0 if rank else 1])
        self.assertEqual(nodes(page), ["rank 0", "rank 1", "ranks 2-255"])

    def test_a_long_ring_is_one_box(self):
        page = self.stall(256, lambda rank: [(rank + 1) % 256])
        self.assertEqual(nodes(page, ".cycle"), ["ranks 0-255"])
        self.assertIn("256 waits", page.one(".label").text)

    def test_a_long_chain_shows_its_start(self):
        page = self.stall(64, lambda rank: [rank - 1] if rank else [])
        self.assertEqual(nodes(page), ["rank 0", "rank 1", "rank 2", "ranks 3-63"])

    def test_many_cycles_show_the_first(self):
        page = self.stall(64, lambda rank: [rank ^ 1])
        self.assertEqual(nodes(page), ["rank 0", "rank 1", "ranks 2-63"])

    def test_256_ranks_that_all_wait_for_each_other_make_a_small_page(self):
        page = self.stall(256, lambda rank: set(range(256)) - {rank})
        self.assertEqual(nodes(page), ["ranks 0-255"])
        self.assertEqual(len(colours(page)), 256 * 255)
        self.assertEqual(len(page.one("tbody").all("tr")), 256)
        self.assertLess(self.path.stat().st_size, 2 << 20)


class File(InspectTest):
    def setUp(self):
        super().setUp()
        self.worker = self.forge(Board())
        self.path = self.folder / "page.html"
        self.path.write_text("old")

    def refused(self, path, reason, source=None, **options):
        result = self.ferrule("inspect", "--html", path, source or self.worker, status=2, **options)
        self.assertIn(f"cannot write {path}: {reason}", result.stderr)

    def test_a_page_is_replaced_through_a_link_and_keeps_its_mode(self):
        self.path.chmod(0o640)
        (self.folder / "link.html").symlink_to("page.html")
        self.assertIn("healthy", self.inspect("--html", "link.html", self.worker))
        self.assertEqual(len(parse(self.path.read_text()).all(".verdict")), 1)
        self.assertEqual(stat.S_IMODE(self.path.stat().st_mode), 0o640)

    def test_a_new_page_follows_the_umask(self):
        self.inspect("--html", "new", self.worker, umask=0o027)
        self.assertEqual(stat.S_IMODE((self.folder / "new").stat().st_mode), 0o640)
        self.inspect("--html", "new", self.worker)

    def test_a_failed_write_leaves_the_old_page_and_nothing_else(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        self.refused("page.html", "File too large", preexec_fn=limit)
        self.assertEqual(self.path.read_text(), "old")
        self.assertEqual(os.listdir(self.folder), ["page.html"])

    def test_the_page_of_a_job_that_has_ended_is_kept(self):
        self.refused("page.html", "there is no worker to show", self.start("sleep", "600"))
        self.assertEqual(self.path.read_text(), "old")

    def test_a_report_is_not_taken_for_the_page(self):
        report = self.path.rename(self.folder / "node1.json")
        self.refused("node1.json", "it exists, and is not a page")
        self.assertEqual(report.read_text(), "old")

    def test_nor_is_an_option(self):
        result = self.ferrule("inspect", "--html", "--all", self.worker, status=2)
        self.assertIn("'--html' needs a value", result.stderr)

    def test_a_bad_path_is_named_with_the_cause(self):
        self.refused("missing/page.html", "No such file or directory")
        self.refused(".", "Is a directory")

    def test_on_the_standard_output_the_page_is_alone(self):
        for name in ("-", "/dev/stdout"):
            text = self.inspect("--html", name, self.worker)
            self.assertRegex(text, r"(?s)\A<!DOCTYPE html>.*</html>\n\Z")
