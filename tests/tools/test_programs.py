"""`ferrule run` leaves ordinary programs as they are, and follows their children."""

import shutil
import signal
import sys

from support import FERRULE, FOREIGN, PROBE, CommandTest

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
        (self.folder / "main.c").write_text("int main(void) { return 7; }\n")
        self.call("gcc", "-fsanitize=address", "main.c")
        self.call(*RUN, "./a.out", status=7)
