"""The command line, the output, and targets that are damaged or mean harm."""

import os
import pty
import random
import subprocess
import zipfile
from contextlib import suppress

from support import FERRULE, DoctorTest

MAIN = "int main(void) { return 0; }"


class Targets(DoctorTest):
    def assert_refused(self, target, reason):
        report = self.doctor(target)
        self.assertEqual(report["status"], 2)
        self.assertIn(reason, report["unexamined"][0]["reason"])
        self.assertIn(reason, report["stderr"])

    def wheel(self, members):
        with zipfile.ZipFile(self.folder / "a.whl", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return self.folder / "a.whl"

    def test_what_cannot_be_examined(self):
        (self.folder / "text").write_text("just words")
        (self.folder / "script").write_text("#!/bin/sh\n")
        (self.folder / "stub").write_bytes(b"\x7fELF" + bytes(100))
        (self.folder / "loop").symlink_to("loop")
        os.mkfifo(self.folder / "pipe")
        self.assert_refused("absent", "No such file")
        self.assert_refused("text", "not a program")
        self.assert_refused("pipe", "not a program")
        self.assert_refused("script", "it is a script")
        self.assert_refused("stub", "header is damaged")
        self.assert_refused("loop", "Too many levels")
        self.assert_refused("--pid=2147483647", "no such process")

    def test_one_bad_target_does_not_stop_the_rest(self):
        report = self.doctor("absent", self.program("app", MAIN))
        self.assertEqual((report["status"], report["files"]), (2, 1))

    def test_loops_and_pipes_in_a_folder_are_passed_over(self):
        self.program("bin/app", MAIN)
        (self.folder / "bin/up").symlink_to("..")
        (self.folder / "libloop.so").symlink_to("libloop.so")
        os.mkfifo(self.folder / "libpipe.so", 0o755)
        report = self.doctor(self.folder)
        self.assertEqual((report["status"], report["files"]), (0, 1))

    def test_archives_that_escape_expand_or_are_damaged(self):
        for name in ["../outside.so", "a/../../outside.so", "/absolute.so"]:
            self.assert_refused(self.wheel({name: b"\x7fELF"}), "would land outside")
        self.assert_refused(self.wheel({"big.so": b"\x7fELF" + bytes(200 << 20)}), "past the limit")
        wheel = self.wheel({"a.so": b"\x7fELF" + random.Random(1).randbytes(9000)})
        whole = wheel.read_bytes()
        wheel.write_bytes(whole[:4000])
        self.assert_refused(wheel, "not a whole zip archive")
        wheel.write_bytes(whole[:4000] + b"????" + whole[4004:])
        self.assert_refused(wheel, "a.so is damaged")
        self.assertEqual(os.listdir(self.folder), ["a.whl"])

    def test_randomly_damaged_files_get_a_verdict(self):
        source = "void *dlopen(); int absent(); int go() { dlopen(0, 2); return absent(); }"
        whole = self.library("sound.so", source, "-Wl,-z,noseparate-code", "-lm").read_bytes()
        chance = random.Random(7)
        for number in range(400):
            data = bytearray(whole)
            for _ in range(chance.randint(1, 8)):
                data[chance.randrange(4, 4096)] = chance.choice([0, 1, 0x7F, 0xFF])
            (self.folder / f"lib{number}.so").write_bytes(data)
        report = self.doctor("--tree", self.folder)
        self.assertEqual((report["status"], report["stderr"]), (1, ""))

    def test_nothing_is_run(self):
        source = '__attribute__((constructor)) void start(void) { creat("ran", 0600); }'
        self.program("app", source + MAIN, self.library("libbase.so", source), "-Wl,-rpath,$ORIGIN")
        self.assertEqual(self.doctor(self.folder)["files"], 2)
        self.assertFalse((self.folder / "ran").exists())

    def test_by_default_it_examines_itself_and_the_environment(self):
        alone = self.doctor("--tree")
        self.assertEqual(alone["status"], 0)
        self.assertIn(str(FERRULE), [tree["file"] for tree in alone["trees"]])
        self.program("bin/app", MAIN)
        self.assertEqual(self.doctor(CONDA_PREFIX=self.folder)["files"], alone["files"] + 1)


class Output(DoctorTest):
    def broken_program(self, name):
        base = self.program("libbase.so", "", "-shared", b"-Wl,-soname," + name)
        return self.program("app", MAIN, base)

    def test_text_and_tree(self):
        app = self.broken_program(b"libabsent.so")
        done = self.execute(FERRULE, "doctor", "--tree", app)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, r"\n  libc.so.6 => /\S+  \(the loader's cache\)\n")
        self.assertIn("\n  libabsent.so => not found\n", done.stdout)
        self.assertIn(
            f"error: libabsent.so cannot be found [missing-library]\n  File:   {app}\n", done.stdout
        )
        self.assertTrue(done.stdout.endswith("Examined 1 file: 1 error, 0 warnings, 0 notes.\n"))

    def test_names_are_inert(self):
        app = self.broken_program('é\x1b[2J\n\u202e\u009b%n"'.encode() + b"\xff.so")
        shown = r'é\x1b[2J\x0a\xe2\x80\xae\xc2\x9b%n"\xff.so'
        self.assertIn(shown, self.doctor(app)["findings"][0]["summary"])
        text = self.execute(FERRULE, "doctor", "--tree", app).stdout
        self.assertIn(shown, text)
        self.assertNotIn("\x1b", text)

    def test_only_sound_utf_8_is_printed_as_it_is(self):
        # An overlong form, a surrogate, a code beyond Unicode, and a character cut short.
        unsound = b"\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82"
        app = self.broken_program("€😀".encode() + unsound)
        shown = "€😀" + "".join(f"\\x{byte:02x}" for byte in unsound)
        self.assertIn(shown, self.doctor(app)["findings"][0]["summary"])

    def test_colour_only_on_a_terminal(self):
        app = self.broken_program(b"libabsent.so")
        for variables, expected in [({}, True), ({"NO_COLOR": "1"}, False)]:
            ours, theirs = pty.openpty()
            subprocess.run([FERRULE, "doctor", app], stdout=theirs, env=variables, timeout=60)
            os.close(theirs)
            shown = b""
            with suppress(OSError):  # a terminal's output comes in pieces, and ends in an error
                while piece := os.read(ours, 4096):
                    shown += piece
            os.close(ours)
            self.assertIn(b"libabsent.so", shown)
            self.assertEqual(b"\x1b[1;31merror" in shown, expected)

    def test_mistakes_on_the_command_line(self):
        for words, complaint in [
            (["--bad"], "unknown option"),
            (["--pid"], "value"),
            (["--pid=x"], "process id"),
        ]:
            done = self.execute(FERRULE, "doctor", *words)
            self.assertEqual(done.returncode, 2)
            self.assertIn(complaint, done.stderr)
