"""`ferrule run` leaves ordinary programs as they are, and follows their children."""

import os
import shutil
import signal
import sys

from support import BUILD, FERRULE, FOREIGN, PROBE, UNRELATED, CommandTest

RUN = [FERRULE, "run"]


class Programs(CommandTest):
    def test_arguments_pass_untouched_and_nothing_is_added(self):
        words = ["--ucp-only", "two words", "", "--", "-genv", "LD_PRELOAD", "x"]
        result = self.call(*RUN, "--", "printf", "[%s]", *words)
        self.assertEqual(result.stdout, "".join(f"[{word}]" for word in words))
        self.assertEqual(result.stderr, "")

    def test_the_ending_is_the_programs_own(self):
        self.call(*RUN, "sh", "-c", "exit 42", status=42)
        self.call(*RUN, "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)

    def test_grandchildren(self):
        self.assert_on_ferrule(self.report(*RUN, "sh", "-c", 'sh -c "$0"; true', PROBE))

    def test_python_opens_ucx_by_path(self):
        script = (
            "import ctypes, sys\n"
            "version = ctypes.CDLL(sys.argv[1]).ucp_get_version_string\n"
            "version.restype = ctypes.c_char_p\n"
            "print(version().decode())\n"
        )
        command = [sys.executable, "-c", script, FOREIGN / "libucp.so.0"]
        self.assertEqual(self.call(*command).stdout, "foreign\n")
        self.assertEqual(self.call(*RUN, *command).stdout, "1.22.0\n")

    def test_a_program_with_address_sanitizers_shared_runtime(self):
        if not shutil.which("gcc"):
            self.skipTest("needs gcc")
        own_options = 'const char *__asan_default_options(void) { return "detect_leaks=0"; }\n'
        for more, between in [("", ["env", "ASAN_OPTIONS="]), (own_options, [])]:
            (self.folder / "main.c").write_text("int main(void) { return 7; }\n" + more)
            self.call("gcc", "-fsanitize=address", "main.c")
            self.call(*RUN, *between, "./a.out", status=7)

    def test_a_program_with_thread_sanitizers_shared_runtime_opens_a_library(self):
        if not shutil.which("gcc"):
            self.skipTest("needs gcc")
        source = "#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_NOW); }"
        (self.folder / "main.c").write_text(source)
        self.call("gcc", "-fsanitize=thread", "main.c", "-ldl")
        # This sanitizer cannot start on a kernel that randomises many bits of an address.
        self.assertEqual(self.call("setarch", "-R", *RUN, "./a.out", UNRELATED).stderr, "")


class ToolNames(CommandTest):
    """UCX's tools are played by scripts that say so."""

    def setUp(self):
        super().setUp()
        for name in ["ucx_info", "ucx_perftest"]:
            (self.folder / name).write_text("#!/bin/sh\necho foreign\n")
            (self.folder / name).chmod(0o755)
        self.path = f"{self.folder}:{os.environ['PATH']}"

    def script(self, before, text) -> str:
        return self.call(*before, "sh", "-c", text, PATH=self.path, UCX_TLS="self").stdout

    def assert_ferrules_tools(self, prefix):
        run = [prefix / "bin/ferrule", "run"]
        self.assertEqual(self.script(run, "ucx_info --libdir"), f"{prefix}/lib/ferrule\n")
        self.assertIn("Final:", self.script(run, "ucx_perftest -l -t tag_lat -n 10"))

    def test_in_the_build_tree(self):
        self.assert_ferrules_tools(BUILD)

    def test_in_a_moved_installation(self):
        self.call(os.environ["CMAKE"], "--install", BUILD, "--prefix", "first")
        prefix = (self.folder / "first").rename(self.folder / "moved here")
        self.assert_ferrules_tools(prefix)
        self.assertEqual([file.name for file in (prefix / "bin").iterdir()], ["ferrule"])

    def test_as_the_command_itself(self):
        self.assertIn("Ferrule version", self.call(*RUN, "ucx_info", "-v", PATH=self.path).stdout)

    def test_ucp_only_keeps_the_tools_of_ucx(self):
        for before in [[*RUN, "--ucp-only"], [*RUN, *RUN, "--ucp-only"]]:
            self.assertEqual(self.script(before, "ucx_info; ucx_perftest"), "foreign\nforeign\n")

    def test_what_only_the_tools_of_ucx_can_do_is_left_to_them(self):
        for tool, options in [("ucx_info", "-b"), ("ucx_perftest", "-l -t am_lat -x posix")]:
            (self.folder / tool).write_text('#!/bin/sh\necho "$* [$LD_PRELOAD]"\n')
            result = self.call(*RUN, tool, *options.split(), PATH=self.path)
            self.assertEqual(result.stdout, f"{options} []\n")
            self.assertIn(f"leaving this to {self.folder / tool}", result.stderr)
            self.call(*RUN, tool, *options.split(), PATH="/nowhere", status=2)

    def test_without_a_search_path(self):
        command = ["env", "-u", "PATH", *RUN, "sh", "-c", "ucx_info -v"]
        self.assertIn("Ferrule version", self.call(*command).stdout)
