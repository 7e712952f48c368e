"""Settings as a program sees them: through ucp_config_read, _modify and _print."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROBE = os.path.abspath(sys.argv.pop(1))
CONFIG, HEADER, DOC, HIDDEN, COMMENT_DEFAULT = 1, 2, 4, 8, 16
INVALID_PARAM = 5


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        for name in ("home", "config", "cwd"):
            (self.root / name).mkdir()

    def write(self, content, path="cwd/ucx.conf"):
        (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())

    def probe(self, *modify, prefix="", file="", flags=CONFIG | HIDDEN, **env):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_"))}
        places = {"HOME": str(self.root / "home"), "UCX_CONFIG_DIR": str(self.root / "config")}
        result = subprocess.run(
            [PROBE, prefix, file, str(flags), *modify],
            env={**kept, **places, **env},
            cwd=self.root / "cwd",
            capture_output=True,
            text=True,
            timeout=30,
        )
        result.values = dict(re.findall(r"^(\w+)=(.*)$", result.stdout, re.MULTILINE))
        return result

    def quiet(self, *modify, **options):
        result = self.probe(*modify, **options)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.values

    def assert_one_line(self, text, *parts):
        self.assertEqual(len(text.splitlines()), 1, text)
        for part in parts:
            self.assertIn(part, text)


class Sources(Case):
    def test_each_source_overrides_those_before(self):
        options = {"prefix": "MPI", "file": str(self.root / "named")}
        self.assertEqual(self.quiet(**options)["UCX_SEG_SIZE"], "8K")
        files = ["home/ucx.conf", "config/ucx.conf", "cwd/ucx.conf", "named"]
        for size, path in enumerate(files):
            self.write(f"UCX_SEG_SIZE={size}\n", path)
            self.assertEqual(self.quiet(**options)["UCX_SEG_SIZE"], str(size))
        for size, name in enumerate(["ucx_seg_size", "UCX_SEG_SIZE", "MPI_UCX_SEG_SIZE"], 10):
            options = {name: str(size), **options}
            self.assertEqual(self.quiet(**options)["UCX_SEG_SIZE"], str(size))
        self.assertEqual(self.quiet("SEG_SIZE", "3M", **options)["UCX_SEG_SIZE"], "3M")

    def test_another_programs_prefix_is_ignored(self):
        self.assertEqual(self.quiet(prefix="MPI", OSHMEM_UCX_TLS="tcp")["UCX_TLS"], "all")

    def test_every_read_sees_the_environment_afresh(self):
        self.assertEqual(self.quiet("$UCX_TLS", "self", UCX_TLS="tcp")["UCX_TLS"], "self")

    def test_an_empty_value_restores_the_default(self):
        self.write("UCX_TLS=tcp")
        self.assertEqual(self.quiet(UCX_TLS="")["UCX_TLS"], "all")

    def test_an_overridden_mistake_does_no_harm(self):
        self.write("UCX_SEG_SIZE=large")
        self.assertEqual(self.quiet(UCX_SEG_SIZE="2M")["UCX_SEG_SIZE"], "2M")


class Files(Case):
    def test_files_as_people_write_them(self):
        plain = "UCX_TLS=tcp,self\nFERRULE_LINGER=1s\n"
        for content in [
            plain.replace("\n", "\r\n"),
            plain.replace("\n", "\r"),
            plain.encode("utf-8-sig"),
            "# café\n".encode("latin-1") + plain.encode(),
            "# \u201cwhy\u201d\n" + plain,
            plain.lower().strip(),
            "# site\n\n; file\n[any]\n  UCX_TLS = \"tcp,self\"  # why\n\tFERRULE_LINGER\t=' 1s '",
            "export UCX_TLS='tcp,self'\nFERRULE_LINGER: 1s\u00a0\n",
        ]:
            with self.subTest(content):
                self.write(content)
                values = self.quiet()
                self.assertEqual((values["UCX_TLS"], values["FERRULE_LINGER"]), ("tcp,self", "1s"))

    def test_a_hash_can_be_part_of_a_value(self):
        for written, meant in [("/a#b", "/a#b"), ("'/a #b' # c", "/a #b")]:
            self.write(f"FERRULE_SHM_DIR={written}")
            self.assertEqual(self.quiet()["FERRULE_SHM_DIR"], meant)

    def test_sections_apply_only_to_matching_machines(self):
        self.write(
            "[other]\nCPU vendor=*\nCPU model=Abacus\nUCX_TLS=tcp\n"
            "[this]\ncpu vendor=*\nProduct name=*\nUCX_SEG_SIZE=1K\n"
        )
        values = self.quiet()
        self.assertEqual((values["UCX_TLS"], values["UCX_SEG_SIZE"]), ("all", "1K"))

    def test_a_section_can_name_this_vendor(self):
        vendor = re.search(r"(?:Authentic|Genuine)(AMD|Intel)", Path("/proc/cpuinfo").read_text())
        if not vendor:
            self.skipTest("neither AMD nor Intel")
        self.write("[a]\nCPU vendor=amd\nUCX_SEG_SIZE=1\n[i]\nCPU vendor=int*\nUCX_SEG_SIZE=2\n")
        self.assertEqual(self.quiet()["UCX_SEG_SIZE"], {"AMD": "1", "Intel": "2"}[vendor[1]])

    def test_a_stray_line_is_reported_and_skipped(self):
        self.write("\r\nUCX_TLS tcp\r\nUCX_SEG_SIZE=1K\r\n")
        result = self.probe()
        self.assert_one_line(result.stderr, "WARN", "ucx.conf line 2", "NAME=value")
        self.assertEqual(result.values["UCX_SEG_SIZE"], "1K")

    def test_what_is_no_text_file_is_reported(self):
        self.write(b"\x7fELF\0\0")
        self.assert_one_line(self.probe().stderr, "ucx.conf", "not a text file")

    def test_utf_16_is_reported_with_its_cure(self):
        for encoding in "utf-16", "utf-16-le", "utf-16-be":
            self.write("UCX_TLS=tcp\n".encode(encoding))
            result = self.probe()
            self.assert_one_line(result.stderr, "WARN", "ucx.conf", "UTF-16", "save it as UTF-8")
            self.assertEqual(result.values["UCX_TLS"], "all")

    def test_curly_quotes_are_reported(self):
        for line, status in [
            ("UCX_TLS=\u201ctcp,self\u201d", INVALID_PARAM),
            ("UCX_NET_DEVICES=lo,\u2018eth0\u2019", INVALID_PARAM),
            ("FERRULE_SHM_DIR=\u201c/tmp\u201d", INVALID_PARAM),
            ("CPU vendor=\u201c*\u201d", 0),
        ]:
            with self.subTest(line):
                self.write(line)
                result = self.probe()
                self.assert_one_line(result.stderr, "ucx.conf line 1", "curly quotes")
                self.assertEqual(result.returncode, status)
        self.write("FERRULE_SHM_DIR=/\u201ca\u201d")
        self.assertEqual(self.quiet()["FERRULE_SHM_DIR"], "/\u201ca\u201d")

    def test_the_documented_listing_reads_back(self):
        given = {"UCX_TLS": "^tcp,sm", "FERRULE_LINGER": "inf"}
        listing = self.probe(flags=CONFIG | HEADER | DOC | COMMENT_DEFAULT, **given)
        self.assertEqual(listing.values, given)
        expected = self.quiet(**given)
        self.write(listing.stdout)
        self.assertEqual(self.quiet(), expected)


class Mistakes(Case):
    def test_a_malformed_value_names_setting_value_and_grammar(self):
        for name, value, allowed in [
            ("UCX_SEG_SIZE", "invalid-size", "K, M, G"),
            ("UCX_LOG_LEVEL", "loud", "debug"),
            ("UCX_TCP_NODELAY", "perhaps", "yes"),
            ("UCX_RNDV_THRESH", "near:1", "intra:SIZE"),
            ("FERRULE_LINGER", "1,5s", "ms"),
        ]:
            with self.subTest(name):
                result = self.probe(**{name: value})
                self.assertEqual(result.returncode, INVALID_PARAM)
                self.assert_one_line(result.stderr, "ERROR", name, f"'{value}'", allowed)

    def test_an_error_in_a_file_gives_the_line(self):
        self.write("# one\nUCX_TCP_PORT_RANGE=9-x\n")
        self.assert_one_line(self.probe().stderr, "ucx.conf line 2", "9-x")

    def test_a_failed_change_keeps_the_old_value(self):
        result = self.probe("SEG_SIZE", "2M", "SEG_SIZE", "big")
        self.assertEqual((result.returncode, result.values["UCX_SEG_SIZE"]), (INVALID_PARAM, "2M"))

    def test_a_misspelt_name_gets_one_warning_with_the_nearest(self):
        for typo, meant in [
            ("UCX_TSL", "UCX_TLS"),
            ("UCX_NET_DEVICE", "UCX_NET_DEVICES"),
            ("UCX_SELF_DEVICE", "UCX_SELF_DEVICES"),
            ("UCX_RNDV_THRESHOLD", "UCX_RNDV_THRESH"),
            ("UCX_ZCOPY_TRESH", "UCX_ZCOPY_THRESH"),
            ("UCX_LINGER", "FERRULE_LINGER"),
            ("FERRULE_TLS", "UCX_TLS"),
            ("FERRULE_SHMEM_DIR", "FERRULE_SHM_DIR"),
        ]:
            with self.subTest(typo):
                result = self.probe("$READ", "again", **{typo: "1"})
                self.assertEqual(result.returncode, 0)
                self.assert_one_line(result.stderr, "WARN", typo, f"did you mean {meant}?")

    def test_a_misspelt_transport_is_left_out_with_a_warning(self):
        result = self.probe("$READ", "again", UCX_TLS="tpc,self")
        self.assertEqual(result.returncode, 0)
        self.assert_one_line(result.stderr, "'tpc'", "did you mean tcp?")

    def test_a_doubtful_value_that_ucx_takes_is_taken_with_a_warning(self):
        for name, value, taken in [
            ("UCX_RNDV_THRESH", "8,192", "only the last, 192, counts"),
            ("UCX_TCP_PORT_RANGE", "5000:6000", "for 5000-5000"),
            ("UCX_TCP_PORT_RANGE", "70000", "any port"),
            ("UCX_TCP_AF_PRIO", "inet,ib", "unknown family 'ib'"),
            ("UCX_TLS", "bogus,self", "'bogus'; `ferrule info` lists them"),
            ("UCX_TLS", "tcp:fast,self", "unknown transport 'tcp:fast'"),
        ]:
            with self.subTest(value):
                result = self.probe("$READ", "again", **{name: value})
                self.assertEqual(result.returncode, 0)
                self.assert_one_line(result.stderr, "WARN", name, taken)

    def test_modify_refuses_unknown_names(self):
        for name in ["UNKNOWN_OPTION", "HOME", "", "X" * 1000]:
            self.assertEqual(self.probe(name, "1").returncode, INVALID_PARAM)

    def test_warnings_obey_the_settings_read_with_them(self):
        self.quiet(UCX_TSL="tcp", UCX_WARN_UNUSED_ENV_VARS="False")
        self.quiet(UCX_TSL="tcp", UCX_LOG_LEVEL="error")
        self.quiet(UCX_TSL="tcp", UCX_LOG_FILE=str(self.root / "log"))
        self.assert_one_line((self.root / "log").read_text(), "UCX_TSL")

    def test_a_log_file_is_named_as_in_ucx(self):
        self.quiet(UCX_TSL="tcp", UCX_LOG_FILE="file:%e %h %u %i %c %p %t %x%")
        (log,) = (self.root / "cwd").iterdir()
        user, cpu = pwd.getpwuid(os.geteuid()), min(os.sched_getaffinity(0))
        known = f"settings_probe {os.uname().nodename} {user.pw_name} {user.pw_uid} {cpu:02}"
        self.assertRegex(log.name, rf"^{re.escape(known)} \d+ \d{{4}}(-\d\d){{5}} %x%$")


class Clients(Case):
    def test_the_plain_listing_holds_only_ucx_assignments(self):
        result = self.probe(flags=CONFIG, UCX_LOG_FILE=str(self.root / "a=b"))
        self.assertRegex(result.stdout, r"\A(UCX_\w+=[^=\n]*\n)+\Z")
        self.assertEqual(result.values["UCX_TLS"], "all")

    def test_what_clients_modify_is_accepted(self):
        names = """SOCKADDR_TLS_PRIORITY IB_SEG_SIZE ZCOPY_THRESH MAX_RMA_RAILS RC_FENCE
            IB_PCI_RELAXED_ORDERING RC_GDA_NUM_CHANNELS MAX_HCA_PER_GPU ADDRESS_VERSION
            RNDV_PIPELINE_ERROR_HANDLING MAX_COMPONENT_MDS MEMTYPE_CACHE RNDV_FRAG_MEM_TYPE
            CUDA_COPY_MAX_REG_RATIO""".split()
        ignored = [word for name in names for word in (name, "1")]
        tls = "rc,tcp,cuda_copy,cuda_ipc"
        values = self.quiet(*ignored, "TLS", tls, "rndv_thresh", "inf", "FERRULE_LINGER", "2s")
        self.assertEqual(
            (values["UCX_TLS"], values["UCX_RNDV_THRESH"], values["FERRULE_LINGER"]),
            (tls, "inf", "2s"),
        )

    def test_ucxs_spellings_pass_quietly(self):
        given = {
            "UCX_RNDV_THRESH": "-1",
            "UCX_RNDV_SEND_NBR_THRESH": "+64kbytes",
            "UCX_KEEPALIVE_INTERVAL": "auto",
            "UCX_TCP_SNDBUF": "inf",
            "UCX_TCP_RCVBUF": "2G",
            "UCX_TLS": "tcp,^sm",
            "UCX_SHM_DEVICES": "",
        }
        self.assertLessEqual(given.items(), self.quiet(**given).items())

    def test_variables_that_are_not_settings_pass_quietly(self):
        names = "UCX_HOME UCX_ROOT UCX_DIR UCX_VERSION FERRULE_RUN_X UCXX_LOG_LEVEL ucx_src"
        self.quiet(**dict.fromkeys(names.split(), "1"))

    def test_everything_that_an_installed_ucx_lists_is_accepted(self):
        if not shutil.which("ucx_info"):
            self.skipTest("ucx_info is not installed")
        listing = subprocess.check_output(["ucx_info", "-c", "-a"], text=True, timeout=60)
        settings = dict(re.findall(r"^(UCX_\w+)=(.*)$", listing, re.MULTILINE))
        self.assertIn("UCX_TLS", settings)
        self.quiet(**settings)


if __name__ == "__main__":
    unittest.main()
