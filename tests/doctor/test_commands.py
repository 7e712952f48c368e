"""The command that a finding offers. Those that need no network are pasted into a shell."""

import json
import os
import shlex
import shutil
import subprocess

from support import FERRULE, PLAIN_BUILD, RPATH, SITE, DoctorTest, EnvironmentTest, run_path

BASE = "int base_call(void) { return 0; }"
CALL = "int main(void) { return base_call(); }"


class Loader(DoctorTest):
    def command(self, target, **variables) -> str:
        """The one command of all the findings, which the text shows once."""
        (command,) = {one["command"] for one in self.doctor(target, **variables)["findings"]}
        text = self.execute(FERRULE, "doctor", target, **variables).stdout
        self.assertEqual(text.count(f"  Run:    {command}\n"), int(command is not None))
        return command

    def test_one_command_finds_a_library_and_what_that_needs(self):
        deep = self.library("deep/libdeep.so.1", "int deep(void) { return 0; }")
        base = self.library("base/libbase.so.1", "int base_call(void) { return deep(); }", deep)
        app = self.program("bin/app", CALL, base)
        self.assertNotEqual(self.execute(app).returncode, 0)
        command = self.command(app, LD_LIBRARY_PATH="/kept")
        self.assertEqual(command, f"LD_LIBRARY_PATH={base.parent}:{deep.parent}:/kept {app}")
        self.assertEqual(self.paste(command).returncode, 0)

    def test_for_a_library_the_setting_is_exported(self):
        base = self.library("base/libbase.so.1", BASE)
        plugin = self.library("plugin.so", CALL, base)
        app = self.program("../../app", 'int main() { return !dlopen("./plugin.so", 2); }')
        self.assertNotEqual(self.execute(app).returncode, 0)
        self.assertEqual(self.paste(f"{self.command(plugin)}; {app}").returncode, 0)

    def test_any_name_can_be_pasted(self):
        base = self.library("libbase.so.1", BASE)
        app = self.program("app", CALL, base)
        names = ["a b", "it's", "$(touch ran)`touch ran`", '"\\!*é=', "\n\x1b[2Jf'\\", "\udcffa"]
        for name in names:
            with self.subTest(ascii(name)):
                folder = self.folder / "tree" / name
                folder.mkdir(parents=True)
                shutil.copy(base, folder)
                shutil.copy(app, folder / name)
                command = self.command(folder)
                self.assertTrue(command.isprintable())
                self.assertEqual(self.paste(command).returncode, 0)
                self.assertFalse((self.folder / "ran").exists())

    def test_a_preloaded_copy_is_taken_out(self):
        base = self.library("tree/libbase.so.1", BASE)
        app = self.program("tree/app", CALL, base, run_path("$ORIGIN"))
        other = self.library("other/libbase.so.1", BASE.replace("0", "1"))
        preload = {"LD_PRELOAD": f"{other} libm.so.6"}
        self.assertNotEqual(self.execute(app, **preload).returncode, 0)
        command = self.doctor("--preload", preload["LD_PRELOAD"], app)["findings"][0]["command"]
        self.assertEqual(command, f"LD_PRELOAD=libm.so.6 {app}")
        self.assertEqual(self.paste(command, **preload).returncode, 0)

    def test_none_is_offered_that_would_not_work(self):
        base = self.library("with:colon/libbase.so.1", BASE)
        self.assertIsNone(self.command(self.program("app", CALL, base)))
        shutil.rmtree(base.parent)

        # RPATH outranks LD_LIBRARY_PATH.
        new = self.library("new/libbase.so.1", BASE)
        self.library("old/libbase.so.1", "int base_old;")
        app = self.program("app", CALL, new, run_path("$ORIGIN/old"), RPATH)
        self.assertIsNone(self.command(app))

        # The copy that is nearby is too old.
        shutil.rmtree(self.folder / "old")
        app = self.program("app", CALL, new)
        self.library(new, "int base_old;")
        self.assertIsNone(self.command(app))

    @PLAIN_BUILD
    def test_trouble_with_ucx_is_cured_by_ferrule_run(self):
        call = "int main(void) { return !ucp_get_version_string(); }"
        ucp = self.library("lib/libucp.so.0", "int ucp_get_version_string(void) { return 1; }")
        app = self.program("bin/app", call, ucp, run_path("$ORIGIN/../lib"), RPATH)
        plugin = self.library("plugin.so", call, ucp, run_path("$ORIGIN/lib"))
        self.library(ucp, "int ucp_init_version;")
        self.assertNotEqual(self.execute(app).returncode, 0)
        self.assertEqual(self.command(app), f"{FERRULE} run {app}")
        self.assertEqual(self.paste(self.command(app)).returncode, 0)
        self.assertEqual(self.paste(self.command(plugin), SHELL=app).returncode, 0)

        # Ferrule is no cure for what it lacks too.
        self.library(ucp, "int ucp_unheard_of(void) {}")
        self.program(app, "int main(void) { ucp_unheard_of(); }", ucp)
        self.library(ucp, "int ucp_init_version;")
        self.assertIsNone(self.command(app, LD_LIBRARY_PATH="lib"))

    @PLAIN_BUILD
    def test_a_renamed_ucx_beside_another_is_cured_by_ferrule_run(self):
        source = "int ucp_get_version_string(void) { return 0; }"
        call = "int main(void) { return !ucp_get_version_string(); }"
        for renamed in ["libucp-0123abcd.so.0", "libucp-nixl.so.0", "libucp-nixl-0123abcd.so.0.0"]:
            with self.subTest(renamed):
                copies = [self.library(name, source) for name in ["libucp.so.0", renamed]]
                app = self.program("app", call, *copies, run_path("$ORIGIN"))
                self.assertEqual(self.command(app), f"{FERRULE} run {app}")
                self.assertEqual(self.paste(self.command(app)).returncode, 0)

    @PLAIN_BUILD
    def test_ferrule_run_replaces_an_absent_renamed_ucx_for_a_plugin_but_not_a_program(self):
        ucx = self.library("libucp-nixl.so.0", "int unused;")
        app = self.program("app", "int main(void) { return 0; }", ucx, run_path("$ORIGIN"))
        plugin = self.library("plugin.so", "int plugin;", ucx, run_path("$ORIGIN"))
        ucx.unlink()
        self.assertEqual(self.execute(FERRULE, "run", app).returncode, 127)
        self.assertEqual(self.execute(FERRULE, "run", FERRULE, "doctor", app).returncode, 1)
        self.assertIsNone(self.command(app))
        self.assertIn(f"{FERRULE} run", self.command(plugin))

    @PLAIN_BUILD
    def test_under_ucp_only_the_engine_alone_is_replaced(self):
        for name, status in [("libucp-0123abcd.so.0", 0), ("libucs-0123abcd.so.0", 1)]:
            ucx = self.library(name, "int unused;")
            plugin = self.library("plugin.so", "int plugin;", ucx, run_path("$ORIGIN"))
            ucx.unlink()
            done = self.execute(FERRULE, "run", "--ucp-only", FERRULE, "doctor", plugin)
            self.assertEqual(done.returncode, status, done.stdout)

    @PLAIN_BUILD
    def test_ferrule_run_is_not_offered_to_a_process_that_is_under_it(self):
        stray = self.library("libucp-nixl.so.0", "int ucp_stray;")
        unseen = """#include <dlfcn.h>
            int main(int count, char **words) {
                void *(*open)(const char *, int) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlopen");
                open(words[1], RTLD_NOW), puts(""), fflush(0), getchar();
            }"""
        app = self.program("app", unseen, self.library("libucp.so.0", ""), run_path("$ORIGIN"))
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        for before, command in [([], f"{FERRULE} run {app}"), ([FERRULE, "run"], None)]:
            with subprocess.Popen([*before, app, stray], **pipes) as process:
                process.stdout.readline()
                (finding,) = self.doctor("--strict", "--pid", str(process.pid))["findings"]
            self.assertEqual((finding["kind"], finding["command"]), ("two-copies", command))


class Installers(EnvironmentTest):
    def setUp(self):
        super().setUp()
        self.base = self.library(f"{SITE}/pkg/libbase.so.1", BASE)
        self.module = self.extension("pkg/_core", "base_call", self.base, run_path("$ORIGIN"))
        self.pip = [str(self.python), "-m", "pip", "install"]

    def words(self) -> list[str] | None:
        (command,) = {finding["command"] for finding in self.shown()}
        return command and shlex.split(command)

    def test_a_file_that_is_cut_empty_or_gone(self):
        info = self.record("pkg")
        afresh = ["--force-reinstall", "--no-deps", "pkg==1.0"]
        for size in [5000, 0]:
            os.truncate(self.base, size)
            self.assertEqual(self.words(), self.pip + afresh)
        self.base.unlink()
        self.assertEqual(self.words(), self.pip + afresh)

        (info / "INSTALLER").write_text("uv")
        uv = ["uv", "pip", "install", "--python", str(self.python)]
        self.assertEqual(self.words(), uv + afresh)

    def test_a_library_that_is_gone_while_the_system_has_another(self):
        own = self.library(f"{SITE}/pkg/libresolv.so.2", BASE)
        self.extension("pkg/_core", "base_call", own, run_path("$ORIGIN"))
        self.record("pkg")
        own.unlink()
        self.assertIn("libresolv.so.2 has gone from the package pkg", self.text()[0])
        self.assertEqual(
            [one["kind"] for one in self.shown()], ["missing-library", "missing-symbol"]
        )
        self.assertIn("--force-reinstall", self.words())

    def test_nothing_is_fetched_on_a_doubtful_name(self):
        info = self.record("pkg")
        self.base.unlink()
        (info / "direct_url.json").write_text("{}")
        self.assertIsNone(self.words())
        (info / "direct_url.json").unlink()
        info.rename(self.site / "--index-url=x-1.0.dist-info")
        self.assertIsNone(self.words())

    def test_a_requirement_that_is_not_installed(self):
        self.base.unlink()
        info = self.record("pkg", "unrelated", "Vendor-Base.cu12>=2; sys_platform == 'linux'")
        self.assertEqual(self.words(), [*self.pip, "pkg==1.0"])
        self.record("vendor_base_cu12")
        self.assertIsNone(self.words())
        (info / "METADATA").write_text("Requires-Dist: base; extra == 'more'\n")
        self.assertIsNone(self.words())

    def test_condas_record_outranks_pips(self):
        self.record("pkg")
        files = [str(file.relative_to(self.folder)) for file in [self.base, self.module]]
        record = {"name": "pkg", "version": "1.0", "build": "h0_1", "files": files}
        (self.folder / "conda-meta").mkdir()
        (self.folder / "conda-meta/pkg.json").write_text(json.dumps(record))
        self.base.unlink()
        rest = ["install", "--prefix", str(self.folder), "--force-reinstall", "pkg=1.0=h0_1"]
        self.assertEqual(self.words(), ["conda", *rest])
        (self.folder / "conda-meta/history").write_text("# cmd: /bin/micromamba create -p x\n")
        self.assertEqual(self.words(), ["micromamba", *rest])
