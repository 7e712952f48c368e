"""CUDA in `ferrule info` and `ferrule perf`."""

import csv
import json
import unittest

from surroundings import BUILD, FAKE_DRIVER, HAS_DRIVER, WITH_DRIVER, Case

FERRULE = BUILD / "bin/ferrule"

DRIVER_LOADED = {"LD_PRELOAD": str(FAKE_DRIVER)}

MESSAGES = ["tag_lat", "tag_bw", "tag_sync_bw", "ucp_am_bw", "stream_bw"]
ACCESSES = ["ucp_put_lat", "ucp_put_bw", "ucp_get"]
ATOMICS = ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"]


class Info(Case):
    def rows(self, command=FERRULE, **variables):
        """The detail of each unusable row for CUDA, and None for each usable one."""
        devices = json.loads(self.call(command, "info", "--json", **variables).stdout)["devices"]
        return {
            row["transport"]: None if row["usable"] else row["detail"]
            for row in devices
            if row["device"] == "cuda"
        }

    @unittest.skipIf(HAS_DRIVER, "this machine has a driver")
    def test_without_a_driver_nothing_is_loaded(self):
        self.assertIn("no NVIDIA driver", self.rows()["cuda_copy"])
        trace = self.call(FERRULE, "info", LD_DEBUG="files").stderr
        self.assertIn("libucp", trace)
        self.assertNotRegex(trace, "libcuda|ferrule_cuda")

    def test_with_a_driver_ucx_tls_decides(self):
        out = "left out by UCX_TLS"
        for tls, copy, ipc in [("all", None, None), ("sm,cuda_copy", None, out), ("sm", out, out)]:
            rows = self.rows(UCX_TLS=tls, **DRIVER_LOADED)
            self.assertEqual(rows, {"cuda_copy": copy, "cuda_ipc": ipc})

    def test_a_missing_module_is_named(self):
        module = self.copy_installation() / "modules/ferrule_cuda.so"
        module.unlink()
        rows = self.rows(self.folder / "bin/ferrule", **DRIVER_LOADED)
        self.assertIn(str(module), rows["cuda_copy"])


class Perf(Case):
    def verify(self, tests, variants, staged_because=None):
        (self.folder / "tests").write_text("".join(f"{test} -t {test}\n" for test in tests))
        (self.folder / "variants").write_text("".join(f"'with {v}' {v}\n" for v in variants))
        for tls, start in [("all", "-l"), ("all", "--pair"), ("tcp,cuda_copy", "--pair")]:
            with self.subTest(tls=tls, start=start):
                options = f"{start} -n 6 -O 3 -v -f --verify -b tests -b variants".split()
                result = self.call(FERRULE, "perf", *options, UCX_TLS=tls, **WITH_DRIVER)
                warns = staged_because and (tls, start) == ("all", "--pair")
                lines = result.stderr.splitlines()
                self.assertEqual(len(lines), 2 if warns else 0, lines)  # one in each process
                for line in lines:
                    self.assertIn(f"which is slower: {staged_because}", line)
                rows = list(csv.reader(result.stdout.splitlines()))[1:]
                self.assertEqual(len(rows), len(tests) * len(variants))

    def test_messages_and_accesses(self):
        memories = ["cuda", "cuda-managed", "host,cuda", "cuda,host -z"]
        variants = [f"-m {m} -s {s}" for m in memories for s in (9, 600001)]
        self.verify(MESSAGES + ACCESSES, variants, staged_because="managed memory")

    def test_vectors_threads_and_sleep(self):
        variants = ["-m cuda -D iov -s 5,300000,7", "-m cuda -T 2 -E sleep -s 1M"]
        self.verify(MESSAGES, variants, staged_because="a buffer is a vector")

    def test_atomics(self):
        self.verify(ATOMICS, ["-m cuda -s 8", "-m cuda,host -s 4"])

    def test_buffers_really_are_on_the_device(self):
        options = "perf -l -t tag_bw -n 1 -m cuda".split()
        result = self.call(
            FERRULE, *options, status=1, FERRULE_MODULE_DIR=str(self.folder), **WITH_DRIVER
        )
        self.assertIn("is CUDA device memory", result.stderr)

    @unittest.skipIf(HAS_DRIVER, "this machine has a driver")
    def test_without_a_driver_it_says_so(self):
        result = self.call(FERRULE, *"perf -l -t tag_bw -m cuda".split(), status=1)
        self.assertIn("CUDA", result.stderr.upper())
